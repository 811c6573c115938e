"""Java has a store of roots of its own, in one of two formats."""

import shutil
from pathlib import Path

import pytest

from brokered import API
from containers import confined
from lab.product import events, postern
from lab.servers import certificate
from lab.system import STATE, run
from systems import PROGRAMS, system_root

FETCH = """public class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls)
            java.net.URI.create(url).toURL().openStream().transferTo(System.out);
    }
}
"""
POLICY = f"{API}/+read www.lab.test"
# The second is not brokered, so it needs the root that the store had.
URLS = (f"{API}/brokered", "https://www.lab.test/direct")
WITHOUT_PASSWORD = ("-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE",
                    "-J-Dkeystore.pkcs12.macAlgorithm=NONE")


@pytest.fixture(scope="module")
def java():
    (classes := STATE / "classes").mkdir()
    (classes / "Fetch.java").write_text(FETCH)
    run("javac", classes / "Fetch.java")
    return Path(shutil.which("javac")).resolve().with_name("java"), "-cp", classes, "Fetch"


def test_under_run(origin, java):
    assert postern("run", "--allow", POLICY, "--", "env", "-i", *java,
                   URLS[0]).stdout == "GET /brokered"


@pytest.mark.parametrize("kind, place", [("JKS", "etc/ssl/certs/java"),
                                         ("PKCS12", "opt/jdk/lib/security")])
def test_in_a_container_beside_the_images_own_roots(docker, origin, java, kind, place):
    root = system_root("debian", kind)
    (root / place).mkdir(parents=True)
    store = ("-keystore", root / place / "cacerts", "-storepass", "changeit")
    run("keytool", "-importcert", "-noprompt", "-file", certificate().authority, *store,
        "-alias", "Lab [jdk]",
        "-storetype", kind, *WITHOUT_PASSWORD)
    settings = [f"-v{path}:{path}:ro" for path in (*Path("/etc").glob("java-*"), java[2])]
    inside = (f"-Djavax.net.ssl.trustStore=/{place}/cacerts",) * (kind != "JKS")
    docker.start("agent", *confined(POLICY), *PROGRAMS, *settings,
                 f"-v{certificate().chain}:/own.pem:ro", image=docker.import_image("java", root))
    assert docker("exec", "agent", "env", "-i", java[0], *inside, *java[1:],
                  *URLS).stdout == "GET /brokeredGET /direct"
    docker("exec", "agent", java[0].with_name("keytool"), "-importcert", "-noprompt", "-alias",
           "own", "-file", "/own.pem", "-keystore", f"/{place}/cacerts", *store[2:])
    docker("exec", f"-w/{place}", "agent", "sh", "-c",
           f"{java[0].with_name('keytool')} -storepasswd -keystore cacerts -storepass changeit "
           "-new another && mv cacerts renamed")
    docker("stop", "-t0", "agent")
    docker("cp", f"agent:/{place}/renamed", store[1])
    listed = run("keytool", "-list", *store).stdout
    assert listed.count("trustedCertEntry") == 2 and "postern" not in listed
    assert "lab [jdk]," in listed and events() == []
