"""Images with Content Credentials, signed with a certificate that is generated for each."""

import datetime
import io
import json

import c2pa
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import make_small_face
from PIL import Image


def create_signer(authority_url=None):
    """Return a signer whose certificate names ``authority_url`` for OCSP, its issuer and its revocation list."""
    root_key, leaf_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    root, leaf = (x509.Name.from_rfc4514_string(f'CN={name},O=Test') for name in ('root', 'leaf'))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(root, leaf, leaf_key.public_key(), 1, now - day, now + day)
    extensions = [
        x509.KeyUsage(True, *[False] * 8),
        x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()),
    ]
    if authority_url:
        location = x509.UniformResourceIdentifier(authority_url)
        methods = (x509.AuthorityInformationAccessOID.OCSP, x509.AuthorityInformationAccessOID.CA_ISSUERS)
        extensions += [
            x509.AuthorityInformationAccess([x509.AccessDescription(method, location) for method in methods]),
            x509.CRLDistributionPoints([x509.DistributionPoint([location], None, None, None)]),
        ]
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    root_builder = x509.CertificateBuilder(root, root, root_key.public_key(), 2, now - day, now + day)
    root_builder = root_builder.add_extension(x509.BasicConstraints(True, None), critical=True)
    chain = b''.join(
        unsigned.sign(root_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        for unsigned in (builder, root_builder)
    )
    return c2pa.Signer.from_callback(
        lambda data: leaf_key.sign(data, ec.ECDSA(hashes.SHA256())), c2pa.C2paSigningAlg.ES256, chain.decode()
    )


def create_identity_assertion(port):
    """Return a CAWG identity assertion whose issuer is a did:web on this loopback ``port``."""
    url = f'http://127.0.0.1:{port}/'
    signer_payload = {'referenced_assertions': [], 'sig_type': 'cawg.identity_claims_aggregation'}
    identity = {'type': 'cawg.social_media', 'verifiedAt': '2025-01-01T00:00:00Z', 'provider': {'id': url, 'name': 'a'}}
    credential = {
        '@context': [url],
        'type': ['VerifiableCredential', 'IdentityClaimsAggregationCredential'],
        'issuer': f'did:web:127.0.0.1%3A{port}',
        'validFrom': '2025-01-01T00:00:00Z',
        'credentialSubject': {'verifiedIdentities': [identity], 'c2paAsset': signer_payload},
    }
    payload = json.dumps(credential).encode()
    # COSE_Sign1 in CBOR: the protected header {alg: EdDSA, content type}, no other header, the payload and a signature.
    header = b'\xa2\x01\x27\x03\x6eapplication/vc'
    message = b'\xd2\x84\x53' + header + b'\xa0\x59' + len(payload).to_bytes(2) + payload + b'\x58\x40' + bytes(64)
    return {'label': 'cawg.identity', 'data': {'signer_payload': signer_payload, 'signature': [*message], 'pad1': []}}


def sign_image(image_format, source_type, *, manifest_url=None, authority_url=None, assertions=()):
    """Return an image with this digital ``source_type``. With ``manifest_url``, the manifest is not embedded."""
    Image.fromarray(make_small_face(0)[0]).save(unsigned := io.BytesIO(), image_format)
    unsigned.seek(0)
    action = {'action': 'c2pa.created', 'digitalSourceType': source_type, 'softwareAgent': {'name': 'Painter'}}
    manifest = {'assertions': [{'label': 'c2pa.actions', 'data': {'actions': [action]}}, *assertions]}
    settings = {'verify': {'verify_after_sign': False}, 'core': {'allowed_network_hosts': []}}
    with c2pa.Context.from_dict(settings) as context, c2pa.Builder(manifest, context=context) as builder:
        if manifest_url:
            builder.set_no_embed()
            builder.set_remote_url(manifest_url)
        builder.sign(create_signer(authority_url), f'image/{image_format.lower()}', unsigned, signed := io.BytesIO())
    return signed.getvalue()
