"""The service and its page, tested against a real server on loopback."""

import base64
import io
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager

import httpx
import pytest
import uvicorn
from helpers import (
    REPOSITORY_ROOT,
    get_usage_error,
    make_panning_frames,
    make_portrait_frame,
    read_json_lines,
    run_cli,
    write_video,
)
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from mmram.apis import DeepfakeInferencer
from mmram.detectors import CropRule, FunctionScorer
from mmram.media.images import encode_png
from mmram.service import Limits, create_app

MODEL = REPOSITORY_ROOT / 'tests/released/0.1.0/export'


@contextmanager
def run_server(model=MODEL, hosts=(), **limits):
    app = create_app(DeepfakeInferencer(model, detector='hog'), Limits(**limits), hosts)
    server = uvicorn.Server(uvicorn.Config(app, log_level='error'))
    with socket.create_server(('127.0.0.1', 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(
                base_url=f'http://127.0.0.1:{listener.getsockname()[1]}', trust_env=False, timeout=60
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def photo():
    return {'file': ('<b>photo.png', encode_png(make_portrait_frame(width=512)))}


def create_slow_scorer(seconds):
    return FunctionScorer(lambda faces: time.sleep(seconds) or [0.5] * len(faces), CropRule(8))


def test_predict_matches_the_cli_and_keeps_no_upload(tmp_path, capsys, monkeypatch):
    video = write_video(tmp_path / 'talk.mkv', make_panning_frames(make_portrait_frame(width=512), 12))
    with chdir(tmp_path):
        run_cli('predict', MODEL, 'talk.mkv', '--detector', 'hog', '--frames', 3, '--json')
    (temporary_directory := tmp_path / 'scratch').mkdir()
    monkeypatch.setattr(tempfile, 'tempdir', str(temporary_directory))
    with run_server() as client:
        response = client.post('/predict?frames=3', files={'file': ('talk.mkv', video.read_bytes())})
        assert [response.json()] == read_json_lines(capsys) and response.json()['status'] == 'ok'
        assert client.get('/health').json()['limits']['megabytes'] == 1500
        assert client.get('/health').json()['model_sha256'] == response.json()['model_sha256']
        parameters = client.get('/openapi.json').json()['paths']['/predict']['post']['parameters']
        assert {'fpr', 'start'} <= {parameter['name'] for parameter in parameters if parameter['description']}
        assert 'segments' in client.get('/openapi.json').json()['components']['schemas']['Result']['properties']
    assert not list(temporary_directory.iterdir())


def test_an_invalid_request_is_rejected_with_its_cause(photo):
    def generate_chunks():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        yield from [bytes(100_000)] * 30

    with run_server(megabytes=1) as client:
        responses = {
            'limit of 1 MB': client.post('/predict', files={'file': bytes(1_100_000)}),
            'over the limit': client.post(
                '/predict', content=generate_chunks(), headers={'Content-Type': 'multipart/form-data; boundary=x'}
            ),
            '--frames or --every': client.post('/predict?frames=2&every=1', files=photo),
            'other sites': client.post('/predict', files=photo, headers={'Sec-Fetch-Site': 'cross-site'}),
            'required': client.post('/predict'),
            'unreadable': client.post('/predict', files={'file': b'no video'}),
        }
    assert [response.status_code for response in responses.values()] == [413, 413, 400, 403, 422, 200]
    assert all(cause in response.text for cause, response in responses.items())


def test_form_fields_are_validated_and_a_second_file_is_rejected(tmp_path, photo):
    video = {
        'file': write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(width=64), 9)).read_bytes()
    }
    with run_server() as client:
        assert len(client.post('/predict?cropped=1', data={'frames': 2, 'end': ''}, files=video).json()['frames']) == 2
        responses = {
            'given twice': client.post('/predict?frames=3', data={'frames': 2}, files=video),
            'one file': client.post('/predict', files=[*photo.items(), *video.items()]),
            'one file in': client.post('/predict', files=photo | {'other': video['file']}),
            'not permitted': client.post('/predict', data={'frame': 2}, files=video),
        }
    assert [response.status_code for response in responses.values()] == [400, 400, 400, 422]
    assert all(cause in response.text for cause, response in responses.items())


def test_an_unknown_host_or_origin_is_rejected_and_no_file_name_is_logged(photo, caplog):
    with caplog.at_level('INFO', 'mmram.service'), run_server(hosts=['scan.example']) as client:
        local_host = f'localhost:{client.base_url.port}'
        headers = [
            {'Host': 'rebound.example'},
            {'Origin': 'http://rebound.example'},
            {'Origin': 'null'},
            {'Host': local_host, 'Origin': f'http://{local_host}'},
            {'Host': 'scan.example', 'Origin': 'https://scan.example'},
        ]
        status_codes = [client.post('/predict', files=photo, headers=header_set).status_code for header_set in headers]
        assert status_codes == [403, 403, 403, 200, 200] and client.get('/', headers=headers[0]).status_code == 403
    assert (
        caplog.text.count('POST /predict 200') == 2 and caplog.text.count(' 403 ') == 4 and 'photo' not in caplog.text
    )
    with run_server() as client:
        assert client.get('/health', headers={'Host': 'scan.example'}).status_code == 403


def test_metrics_count_requests_verdicts_latency_and_the_queue(photo):
    def read_metrics():
        families = text_string_to_metric_families(client.get('/metrics').text)
        return {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }

    is_released = threading.Event()
    scorer = FunctionScorer(lambda faces: is_released.wait(60) and [0.5] * len(faces), CropRule(8))
    with run_server(scorer, workers=1) as client, ThreadPoolExecutor(3) as pool:
        responses = [pool.submit(client.post, '/predict?cropped=true', files=photo) for _ in range(3)]
        try:
            assert any(time.sleep(0.05) or read_metrics()['mmram_queue_depth',] == 2 for _ in range(400))
            assert read_metrics()['mmram_busy_workers',] == 1
        finally:
            is_released.set()
        assert [response.result().status_code for response in responses] == [200] * 3
        client.post('/predict?frames=0', files=photo)
        client.get('/secret-name.png')
        metrics = read_metrics()
    assert metrics['mmram_requests_total', '/predict', '200'] == 3 and metrics['mmram_queue_depth',] == 0
    assert metrics['mmram_requests_total', '/predict', '400'] == 1 and 'secret' not in str(metrics)
    assert metrics['mmram_results_total', 'no_threshold', 'none'] == 3
    assert metrics['mmram_request_duration_seconds_count', '/predict'] == 4


def test_the_request_id_is_returned_and_logged(photo, caplog, monkeypatch):
    with caplog.at_level('INFO', 'mmram.service'), run_server(create_slow_scorer(0)) as client:
        monkeypatch.setattr(DeepfakeInferencer, 'stream_with_images', lambda *_, **__: 1 / 0)
        responses = [
            client.get('/health', headers={'X-Request-ID': 'case-1'}),
            client.get('/health', headers={'X-Request-ID': 'case-2', 'Host': 'other.example'}),
            client.get('/health', headers={'X-Request-ID': 'forged 200'}),
            client.get('/health'),
            client.post('/predict', files=photo, headers={'X-Request-ID': 'case-3'}),
        ]
    request_ids = [response.headers['X-Request-ID'] for response in responses]
    assert [response.status_code for response in responses] == [200, 403, 200, 200, 500]
    assert re.fullmatch('case-1 case-2 [0-9a-f]{32} [0-9a-f]{32} case-3', ' '.join(request_ids))
    assert re.findall(r'id=(.*)', caplog.text) == request_ids and 'ZeroDivisionError' in responses[-1].json()['detail']


def test_too_many_pixels_are_rejected_before_decoding(tmp_path, photo):
    video = {
        'file': write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(width=256), 2)).read_bytes()
    }
    with run_server(megapixels=0.1) as client:
        reasons = [client.post('/predict', files=files).json()['reason'] for files in (photo, video)]
    assert 'limit of 100,000 pixels' in reasons[0] and 'limit of 20,000 pixels' in reasons[1]
    assert 'from 0 to 65535' in get_usage_error('serve', '--port', 80_000)


def test_the_frame_limit_applies_to_an_animated_image():
    first, second = Image.new('RGB', (200, 200)), Image.new('RGB', (200, 200), 'red')
    first.save(animation := io.BytesIO(), 'PNG', save_all=True, append_images=[second])
    with run_server(megapixels=0.1) as client:
        result = client.post('/predict', files={'file': animation.getvalue()}).json()
    assert result['reason_code'] == 'limit_exceeded' and 'limit of 20,000 pixels' in result['reason']


@pytest.mark.skipif(not os.path.exists('/dev/full'), reason='there is no /dev/full')  # noqa: PTH110
@pytest.mark.parametrize('padding', [0, 2_000_000], ids=['while_copying', 'while_receiving'])
def test_a_full_temporary_disk_gives_507(monkeypatch, photo, padding):
    with run_server(create_slow_scorer(0)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(tempfile, 'TemporaryFile', lambda *_, **__: open('/dev/full', 'w+b'))  # noqa: PTH123, SIM115
            response = client.post('/predict', files={'file': photo['file'][1] + bytes(padding)})
        assert response.status_code == 507 and 'disk is full' in response.json()['detail']
        assert client.post('/predict?cropped=true', files=photo).json()['status'] == 'ok'


def test_health_fails_while_a_worker_is_stuck(photo):
    is_released = threading.Event()
    scorer = FunctionScorer(lambda faces: is_released.wait(60) and [0.5] * len(faces), CropRule(8))
    with run_server(scorer, stall_seconds=1) as client:
        try:
            assert client.post('/predict?cropped=true', files=photo).status_code == 504
            health = client.get('/health')
        finally:
            is_released.set()
        assert (health.status_code, health.json()['status']) == (503, 'stuck')
        assert any(time.sleep(0.05) or client.get('/health').status_code == 200 for _ in range(400))


def test_the_command_starts_one_process_whatever_web_concurrency_is():
    command = [sys.executable, '-m', 'mmram', 'serve', MODEL, '--detector', 'hog', '--port', '0']
    with subprocess.Popen(
        command, env=os.environ | {'WEB_CONCURRENCY': '2'}, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            [url] = next(filter(None, (re.findall(r'http://127\.0\.0\.1:\d+', line) for line in server.stderr)))
            assert httpx.get(f'{url}/health', trust_env=False, timeout=60).json()['status'] == 'ok'
        finally:
            server.terminate()


def test_a_job_is_cancelled_when_its_client_disconnects(tmp_path, photo):
    video, scored = (
        write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(width=64), 3000)).read_bytes(),
        [],
    )
    scorer = FunctionScorer(lambda faces: time.sleep(0.2) or [scored.append(1) or 0.5 for _ in faces], CropRule(8))
    with run_server(scorer, workers=1) as client:
        with pytest.raises(httpx.ReadTimeout):
            client.post('/predict?cropped=true&frames=3000', files={'file': video}, timeout=1)
        assert client.post('/predict?cropped=true', files=photo).json()['status'] == 'ok'
    assert len(scored) < 1000


def test_slow_scoring_and_a_stalled_upload_time_out(tmp_path):
    video = write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(width=64), 400))
    with run_server(create_slow_scorer(0.3), seconds=0.5) as client:
        assert client.post('/predict?cropped=true&frames=400', files={'file': video.read_bytes()}).status_code == 504
        with socket.create_connection(('127.0.0.1', client.base_url.port), timeout=30) as stalled:
            stalled.sendall(b'POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n')
            stalled.sendall(b'Content-Type: multipart/form-data; boundary=x\r\n\r\n--x')
            assert b' 408 ' in stalled.recv(99)


def test_each_of_twenty_concurrent_clients_gets_a_result_or_an_error(photo):
    uploads = [photo, {'file': photo['file'][1][:5000]}, {'file': bytes(1_100_000)}, photo] * 10
    with run_server(create_slow_scorer(0.3), megabytes=1, queue=3) as client, ThreadPoolExecutor(20) as pool:
        status_codes = Counter(
            pool.map(lambda files: client.post('/predict?cropped=true', files=files).status_code, uploads)
        )
        assert client.post('/predict', files=photo).json()['status'] == 'ok'
    assert status_codes.keys() == {200, 413, 503} and status_codes[413] == 10


@pytest.mark.skipif(not shutil.which('chromium'), reason='chromium is not installed')
def test_the_page_uploads_a_file_and_keeps_its_report_on_reload(photo):
    name, content = photo['file']
    with run_server(megabytes=1) as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which('chromium'))
        page = browser.new_page(viewport={'width': 390, 'height': 800})
        page.goto(str(client.base_url))
        page.set_input_files('#file', {'name': 'large.mp4', 'mimeType': 'video/mp4', 'buffer': bytes(1_100_000)})
        expect(page.get_by_role('status')).to_contain_text('limit of 1 MB')

        script = """([text, name]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.from(atob(text), letter => letter.charCodeAt())], name));
            return transfer;
        }"""
        transfer = page.evaluate_handle(script, [base64.b64encode(content).decode(), name])
        page.dispatch_event('#drop', 'drop', {'dataTransfer': transfer})
        report = page.frame_locator('iframe')
        expect(report.locator('h2').first).to_contain_text(name, timeout=60_000)
        expect(report.get_by_alt_text('Person 1', exact=True)).to_be_visible()
        assert report.locator('html').evaluate('page => page.scrollWidth') <= 390
        expect(page.get_by_role('status')).to_contain_text(report.locator('.answer').inner_text())

        page.select_option('select', '0.01')
        page.get_by_role('button', name='Examine again').click()
        expect(page.get_by_role('status')).to_contain_text('cannot be guaranteed')
        expect(report.locator('h2').first).to_contain_text(name)
        page.reload()
        expect(report.locator('h2').first).to_contain_text(name)
        browser.close()


@pytest.mark.skipif(not shutil.which('chromium'), reason='chromium is not installed')
def test_the_page_shows_progress_cancels_and_selects_a_time_range(tmp_path):
    video = write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(width=512), 40))
    with run_server(scorer := create_slow_scorer(0.3)) as client, sync_playwright() as playwright:
        scorer.batch_size = 1
        browser = playwright.chromium.launch(executable_path=shutil.which('chromium'))
        (page := browser.new_page()).goto(str(client.base_url))
        page.set_input_files('#file', video)
        expect(page.get_by_role('progressbar')).to_have_attribute('value', re.compile(r'^0\.'), timeout=30_000)
        page.get_by_role('button', name='Cancel').click()
        expect(page.get_by_role('status')).to_contain_text('cancelled')
        page.fill('[name=start]', '0:03,8')
        page.get_by_role('button', name='Examine again').click()
        expect(page.get_by_role('status')).to_contain_text('from 3.8 s to 4.0 s', timeout=30_000)
        browser.close()


@pytest.mark.skipif(not shutil.which('chromium'), reason='chromium is not installed')
def test_the_page_keeps_and_marks_the_earlier_report(tmp_path, photo):
    video = write_video(tmp_path / 'first.mkv', make_panning_frames(make_portrait_frame(width=512), 4))
    (corrupt := tmp_path / 'corrupt.png').write_bytes(photo['file'][1][:5000])
    with run_server(create_slow_scorer(0)) as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which('chromium'))
        (page := browser.new_page(viewport={'width': 390, 'height': 800})).goto(str(client.base_url))
        status, banner, report = page.get_by_role('status'), page.locator('#stale'), page.frame_locator('iframe')

        def expect_earlier_report(message):
            expect(status).to_contain_text(message, timeout=30_000)
            expect(banner).to_be_visible()
            expect(banner).to_contain_text('first.mkv')
            expect(report.locator('h2').first).to_contain_text('first.mkv')

        page.fill('[name=start]', '0.2')
        page.set_input_files('#file', video)
        expect(status).to_contain_text('from 0.2 s', timeout=30_000)
        expect(banner).to_be_hidden()
        expect(save := page.get_by_text('Save the report')).to_have_attribute('download', 'first.mkv.report.html')
        controls = page.locator('form input, select, button:visible, #save').all()
        assert min(control.bounding_box()['height'] for control in controls) >= 44
        assert (
            page.get_by_text('Clear it').bounding_box()['x']
            > save.bounding_box()['x'] + save.bounding_box()['width'] + 24
        )

        page.fill('[name=start]', '9:00')
        page.get_by_role('button', name='Examine again').click()
        expect_earlier_report('no frame lies between “from” and “up to”')
        page.set_input_files('#file', corrupt)
        expect_earlier_report('ask for the original')
        expect(page.locator('[name=start]')).to_have_value('')

        browser_session = page.context.new_cdp_session(page)
        for event in ('dragEnter', 'dragOver', 'drop'):
            data = {'items': [], 'files': [str(tmp_path)], 'dragOperationsMask': 1}
            browser_session.send('Input.dispatchDragEvent', {'type': event, 'x': 100, 'y': 100, 'data': data})
        expect_earlier_report('That is a folder')

        page.route('**/health', lambda _: None)  # the server hangs
        page.set_input_files('#file', corrupt)
        expect_earlier_report('Sending corrupt.png')
        page.reload()
        expect_earlier_report('the page was reloaded')
        browser.close()
