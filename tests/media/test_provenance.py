import io

import pytest
from helpers import make_small_face
from PIL import Image, PngImagePlugin
from signing import sign_image

from mmram.apis import DeepfakeInferencer
from mmram.detectors import CropRule, FunctionScorer
from mmram.reporting.text import summarize_result

TERMS = 'http://cv.iptc.org/newscodes/digitalsourcetype/'
SETTINGS = 'a portrait\nSteps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1, Size: 512x512'


def predict_content(content):
    scorer = FunctionScorer(lambda faces: [0.5] * len(faces), CropRule(8))
    return DeepfakeInferencer(scorer)(content, cropped=True)[0]


def encode_image(image_format, **options):
    Image.fromarray(make_small_face(0)[0]).save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def encode_png_with_text(key, text):
    (texts := PngImagePlugin.PngInfo()).add_itxt(key, text, zip=True)
    return encode_image('PNG', pnginfo=texts)


@pytest.mark.parametrize('image_format', ['JPEG', 'PNG'])
@pytest.mark.parametrize(('term', 'generated'), [('trainedAlgorithmicMedia', True), ('digitalCapture', False)])
def test_content_credentials(image_format, term, generated):
    result = predict_content(sign_image(image_format, TERMS + term))
    assert result['declared'] == {'generated': generated, 'source': 'c2pa', 'tool': 'Painter'}
    assert ('the file itself claims that it was generated' in summarize_result(result)) == generated


@pytest.mark.parametrize(
    'xmp',
    [
        f'<rdf:Description e:DigitalSourceType="{TERMS}trainedAlgorithmicMedia"/>',
        f'<e:DigitalSourceType>{TERMS}compositeWithTrainedAlgorithmicMedia</e:DigitalSourceType>',
        f"<e:DigitalSourceType rdf:resource='{TERMS}trainedAlgorithmicMedia'/>",
        '<e:DigitalSourceType>trainedAlgorithmicMedia</e:DigitalSourceType>',
    ],
)
def test_iptcs_source_type_in_each_spelling_and_format(xmp):
    for content in (
        encode_image('JPEG', xmp=xmp.encode()),
        encode_image('WEBP', xmp=xmp.encode()),
        encode_png_with_text('XML:com.adobe.xmp', xmp),
    ):
        assert predict_content(content)['declared'] == {'generated': True, 'source': 'iptc', 'tool': None}


def test_a_generators_settings():
    (exif := Image.Exif()).get_ifd(0x8769)[0x9286] = b'UNICODE\0' + SETTINGS.encode('utf-16-be')
    for content in (
        encode_png_with_text('parameters', SETTINGS),
        encode_image('JPEG', exif=exif),
        encode_png_with_text('prompt', '{"3": {"class_type": "a"}}'),
    ):
        assert predict_content(content)['declared'].items() >= {'generated': True, 'source': 'generator'}.items()


def test_other_texts_claim_nothing():
    for content in (
        encode_image('PNG'),
        encode_png_with_text('parameters', 'f/2.8, ISO 100'),
        encode_png_with_text('Comment', 'trainedAlgorithmicMedia'),
    ):
        assert predict_content(content)['declared'] is None
    camera = encode_image('JPEG', xmp=f'<a e:DigitalSourceType="{TERMS}digitalCapture"/>'.encode())
    assert predict_content(camera)['declared']['generated'] is False
