"""The HTML report and the terminal text, with a scorer that is a function of a face's brightness."""

import base64
import re
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
from helpers import make_portrait_frame, needs_retinaface
from playwright.sync_api import sync_playwright

from mmram.apis import DeepfakeInferencer
from mmram.detectors import CropRule, FunctionScorer
from mmram.detectors.calibration_file import Calibration, NullDistribution, OutputParameters
from mmram.media.images import decode_jpeg
from mmram.reporting.html_report import MAX_DETAILED_RESULTS, HtmlReport
from mmram.reporting.images import ReportImages
from mmram.reporting.journal import create_pending_result
from mmram.reporting.text import format_ranges, format_result, get_outcome, summarize_result

pytestmark = needs_retinaface


@pytest.fixture(scope='module')
def predict():
    """A function that returns the result and the images for an array. Dimmed faces score as fake."""
    scorer = FunctionScorer(lambda faces: np.where(faces.max(axis=(1, 2, 3)) < 150, 0.99, 0.01), CropRule(32))
    inferencer = DeepfakeInferencer(scorer)
    settings = dict(detector='retinaface', cropped=False, frames=32, fpr=0.05, confidence=0.95)
    settings |= dict(
        output_parameters=[OutputParameters(logit_std=0.5, tail_scale=0.5, temporal_tail_scale=0.5)],
        statistics={'drawn': [0.0] * 60},
    )
    distributions = [NullDistribution(media_type=media_type, **settings) for media_type in ('image', 'video')]
    inferencer.calibration = Calibration(weights_sha256='', null_distributions=distributions)
    options = dict(channel_order='rgb', fps=2, should_render_images=lambda _: True)
    return lambda pixels, **overrides: next(inferencer.stream_with_images(np.asarray(pixels), **options | overrides))


def make_two_faces(*dimmed):
    """Return a frame with two people. ``dimmed`` are the numbers, 1 or 2, of those whose brightness is halved."""
    frames = map(make_portrait_frame, ('collins', 'hopper'))
    return np.hstack([frame // (1 + (number in dimmed)) for number, frame in enumerate(frames, 1)])


def render_page(*entries):
    with HtmlReport() as report:
        for result, images in entries:
            report.add(result, images)
        return ''.join(report.render_html())


def test_every_segment_has_its_times_and_a_box_is_red_only_while_its_person_is_flagged(predict):
    result, images = predict(([make_two_faces()] * 4 + [make_two_faces(2)] * 3) * 4 + [make_two_faces(1)] * 3)
    times = re.findall(r'from ([\d.]+) s to', re.search(r'Person 2</b>: [^<]*', render_page((result, images)))[0])
    assert [float(time) for time in times] == pytest.approx([2, 5.5, 9, 12.5], abs=0.2)
    assert [person['verdict'] for person in result['people']] == ['fake', 'fake']
    assert sorted(box.state for box in images.annotated_frame.boxes) == ['fake', 'not_flagged']
    assert all(decode_jpeg(base64.b64decode(thumbnail)).max() < 160 for thumbnail in images.thumbnails.values())


def test_the_first_sentence_names_unclassified_people_and_the_part_that_was_examined(predict):
    small = np.vstack([make_portrait_frame(width=128)[:, :128]] * 2)
    result, images = predict([np.hstack([make_portrait_frame('hopper'), small])] * 12, start=1, end=4)
    assert summarize_result(result).startswith('2 of the 3 people in this video could not be judged')
    assert 'only the part from 1.0 s to 4.0 s' in summarize_result(result)
    assert (
        '2 of 3 people could not be judged; examined only from 1.0 s to 4.0 s' in format_result(result).split('\n')[0]
    )
    page = render_page((result, images))
    assert 'Not judged: people 2, 3.' in page and 'Partly judged' in page


def test_a_long_report_has_counts_puts_the_most_suspicious_first_and_keeps_few_images(predict):
    (fake, images), (real, _) = predict(make_two_faces(1)), predict(make_two_faces())

    def generate_entries(count):
        for number in range(count):
            result = fake | {'suspicion': 0.6 + number / 1e5} if number % 10 == 9 else real
            yield result | {'path': f'file-{number}'}, ReportImages({1: 'x' * 50_000, 2: ''}, images.annotated_frame)

    peaks = []
    for count in (200, 3000):
        tracemalloc.start()
        with HtmlReport() as report:
            for entry in generate_entries(count):
                report.add(*entry)
            assert sum(map(len, report.render_html())) < 3e6
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1e6
    page = render_page(*generate_entries(300))
    assert '30 of 300 files are flagged' in page and page.count('class="answer"') == MAX_DETAILED_RESULTS
    assert re.findall(r'file-(\d+)', page)[:2] == ['299', '289'] and len(set(re.findall(r'file-\d+', page))) == 300


def test_rows_keep_their_notes_and_every_count_links_to_its_files(predict):
    real, _ = predict(make_two_faces())
    partial, _ = predict(np.hstack([make_portrait_frame('hopper'), np.vstack([make_portrait_frame(width=128)] * 2)]))
    declared = real | {'declared': {'source': 'iptc', 'generated': True, 'tool': None}}
    results = [*[real] * MAX_DETAILED_RESULTS, real | {'notes': ['Half of it is corrupt']}, partial, declared]
    page = render_page(
        *((result, ReportImages()) for result in results), (create_pending_result('late', 'model'), ReportImages())
    )
    assert 'Half of it is corrupt' in page and 'suspicion 0' not in page
    groups = re.findall(r'<h3 id="(\w+)">[^:]*: (\d+)', page)
    assert groups == [
        ('declared', '1'),
        ('pending', '1'),
        ('partial', '1'),
        ('not_flagged', str(MAX_DETAILED_RESULTS + 1)),
    ]
    assert all(f'href="#{name}"' in page and f'<dt><span class="tag {name}">' in page for name, _ in groups)


def test_the_metrics_show_the_segment_and_a_person_who_may_be_the_flagged_one_is_not_cleared(predict):
    result, images = predict([make_two_faces()] * 8 + [make_two_faces(2)] * 3)
    page, [segment] = render_page((result, images)), result['segments']
    assert re.search(rf'Flagged, [^<]* to [^<]*</td><td>{segment["score"]:.3f}<', page)
    assert 'no moment with person' not in page
    for index, frame in enumerate(result['frames']):
        frame['faces'] = [face for face in frame['faces'] if (face['person'] == segment['person']) == (index >= 8)]
    assert f'no moment with person {segment["person"]}' in render_page((result, images))


@pytest.mark.skipif(not all(map(shutil.which, ('chromium', 'pdfimages'))), reason='needs chromium and poppler-utils')
def test_in_print_each_image_shares_a_page_with_the_name_and_the_hash_of_its_file(predict, tmp_path):
    result, report_images = predict([make_two_faces(1, 2)] * 4)
    report_images.further_scenes = [report_images.annotated_frame] * 3  # too long for one page
    digests = {f'file-{number}': f'{number}a' * 32 for number in range(3)}
    entries = [(result | {'path': name, 'sha256': digest}, report_images) for name, digest in digests.items()]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which('chromium')).new_page()
        page.set_content(render_page(*entries))
        page.pdf(path=(path := tmp_path / 'report.pdf'), format='A4')
    texts = subprocess.check_output(['pdftotext', '-layout', path, '-'], text=True).split('\f')
    images = subprocess.check_output(['pdfimages', '-list', path], text=True).splitlines()[2:]
    pages_with_images = {int(line.split()[0]) - 1 for line in images}
    assert len(pages_with_images) > len(digests)
    for index in pages_with_images:
        [name] = [name for name in digests if name in texts[index]]
        assert digests[name] in texts[index]
    assert ''.join(texts).count('Benchmark score') == len(digests)


def test_a_partly_examined_file_without_a_face_is_not_called_faceless(predict):
    result, _ = predict(np.zeros((64, 64, 3), np.uint8))
    assert summarize_result(result) == 'No face was found in this photo.'
    result |= {'reason_code': 'incomplete', 'reason': 'only part of the file was examined'}
    assert get_outcome(result) == 'ok' and 'no face' not in (summarize_result(result) + format_result(result)).lower()


def test_consecutive_numbers_become_a_range():
    assert format_ranges([1, 2, 3, 4, 7, 8, 10]) == '1 to 4, 7, 8, 10'


def test_a_finding_of_a_custom_head_is_named(predict):
    result, _ = predict(make_portrait_frame() // 2)
    result['people'][0]['finding'] = 'morphed'
    assert 'shows signs of being faked (morphed)' in summarize_result(result)


def test_people_who_are_flagged_at_different_times_each_get_a_frame(predict):
    result, images = predict([make_two_faces(1)] * 4 + [make_two_faces()] * 4 + [make_two_faces(2)] * 4)
    frames = re.findall(r'<div class="frame">.*?</figure>', render_page((result, images)), re.DOTALL)
    assert sorted(re.findall(r'<div class="box fake"[^>]*><b>(\d)', frame) for frame in frames) == [['1'], ['2']]
