import pytest
import trustme
from rig.backend import Backend


@pytest.fixture
def backend():
    with Backend() as backend:
        yield backend


@pytest.fixture
def pem(tmp_path):
    """A private authority, with a server's and a client's certificate."""
    authority, files = trustme.CA(), {}
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
    blobs = {
        "ca": authority.cert_pem,
        "cert": server.cert_chain_pems[0],
        "key": server.private_key_pem,
        "client_cert": client.cert_chain_pems[0],
        "client_key": client.private_key_pem,
    }
    for name, blob in blobs.items():
        files[name] = tmp_path / f"{name}.pem"
        blob.write_to_path(files[name])
    return files
