"""The deployment files, as far as they can be tried without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import requests
import yaml

from hooklake.receiver.service import DRAIN_SECONDS, UNREADY_SECONDS
from hooklake.shared.config import load_config
from tests.support import servers
from tests.support.servers import ROOT, Process, free_ports, install

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def compose():
    (program,) = [
        path for path in install("docker-compose==5.5.1").rglob("docker-compose") if path.is_file()
    ][:1]
    environment = {
        "GITHUB_WEBHOOK_SECRET": "secret",
        "BUCKET_SECRET_KEY": servers.AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
    }
    command = [program, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | environment))[
        "services"
    ]


def test_compose_pins_the_tested_versions_and_publishes_only_the_webhook_port(compose):
    assert compose["trino"]["image"].endswith(f":{servers.TRINO_VERSION}")
    assert compose["seaweedfs"]["image"].endswith(f":{servers.SEAWEEDFS_VERSION}")
    assert compose["trino"]["volumes"][0]["source"] == str(servers.CATALOG_FILE.parent)
    needed = set(re.findall(r"\$\{ENV:(\w+)\}", servers.CATALOG_FILE.read_text()))
    assert needed <= compose["trino"]["environment"].keys()
    ports = [port for service in compose.values() for port in service.get("ports", ())]
    assert [port["target"] for port in ports if port.get("host_ip") != "127.0.0.1"] == [8000]
    assert [name for name, service in compose.items() if "healthcheck" not in service] == ["bucket"]


@pytest.mark.servers
@pytest.mark.long
def test_the_compose_commands_and_files_work_when_run_natively(compose, tmp_path):
    """Only host names, ports and volumes are changed, to loopback and a temporary directory."""
    s3 = servers.seaweedfs(tmp_path / "s3", with_bucket=False)
    with s3, servers.trino(tmp_path / "trino", s3.url) as trino:
        local = {
            "http://seaweedfs:8333": s3.url,
            "http://127.0.0.1:8333": s3.url,
            "seaweedfs:9333": s3.master,
        }
        local |= {
            "http://trino:8080": trino.url,
            "0.0.0.0": "127.0.0.1",
            "/var/lib/hooklake": str(tmp_path),
        }
        local |= {
            f":{port}": f":{free}"
            for port, free in zip((8000, 8001, 8002), free_ports(3), strict=True)
        }

        def here(text):
            return re.sub("|".join(map(re.escape, local)), lambda match: local[match[0]], text)

        (tmp_path / "hooklake.toml").write_text(
            here((ROOT / "deploy/config/hooklake.toml").read_text())
        )
        programs = [Path(sys.executable).parent, s3.command[0].parent, os.environ["PATH"]]
        image = {"HOOKLAKE_REQUIRE_STORE": "1", "PATH": os.pathsep.join(map(str, programs))}

        def run(command, service="receiver", **options):
            environment = os.environ | image | compose[service].get("environment", {})
            return subprocess.run(
                [*map(here, command)],
                cwd=tmp_path,
                env=environment,
                capture_output=True,
                text=True,
                **options,
            )

        def service(name):
            return Process(
                ["hooklake", *compose[name]["command"]],
                log=tmp_path / f"{name}.log",
                ready=lambda: run(compose[name]["healthcheck"]["test"][1:]).returncode == 0,
                env=image | compose[name]["environment"],
                cwd=tmp_path,
            )

        assert requests.get(here(compose["seaweedfs"]["healthcheck"]["test"][-1])).ok
        for _ in ("first start", "restart"):
            run(compose["bucket"]["entrypoint"] + compose["bucket"]["command"], check=True)
        with service("receiver"), service("compactor"):
            for command in (["check"], ["send", "github"], ["compact", "--now"]):
                ran = run(["hooklake", *command])
                assert ran.returncode == 0, ran
            query = [
                "hooklake",
                "query",
                "SELECT compacted FROM webhook_github",
                "--format",
                "json",
            ]
            assert json.loads(run(query).stdout) == {"compacted": True}


def test_kubernetes_probes_and_volumes_agree_with_the_config():
    directory = ROOT / "deploy/kubernetes"
    config = load_config(directory / "hooklake.toml")
    files = yaml.safe_load((directory / "kustomization.yaml").read_text())["resources"]
    resources = [
        each for name in files for each in yaml.safe_load_all((directory / name).read_text())
    ]
    receiver, compactor = (
        each["spec"]["template"]["spec"]["containers"][0]
        for each in resources
        if "template" in each.get("spec", ())
    )

    def probed(container, kind):
        probe = container[kind]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        return ports[probe["port"]], probe["path"]

    assert probed(receiver, "readinessProbe") == (config.receiver.admin_listen.port, "/readyz")
    assert probed(receiver, "livenessProbe") == (config.receiver.listen.port, "/healthz")
    assert probed(compactor, "livenessProbe") == (config.compactor.admin_listen.port, "/healthz")
    # A load balancer takes a while to stop sending, and then the receiver needs time to drain.
    _, delay = receiver["lifecycle"]["preStop"]["exec"]["command"]
    (pod,) = (
        each["spec"]["template"]["spec"] for each in resources if each["kind"] == "StatefulSet"
    )
    assert 20 <= int(delay) < pod["terminationGracePeriodSeconds"] - UNREADY_SECONDS - DRAIN_SECONDS
    mounts = {mount["name"]: mount["mountPath"] for mount in receiver["volumeMounts"]}
    assert config.receiver.spool.is_relative_to(mounts["spool"])
    assert config.source("github").secret[0].file.is_relative_to(mounts["secrets"])


@pytest.mark.long
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_adds_one_name_and_runs_beside_a_users_own_modules(tmp_path, origin):
    def run(*command, cwd=tmp_path, **options):
        return subprocess.check_output(command, cwd=cwd, text=True, **options)

    source = tmp_path / "source"
    kept = [
        line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] == "!"
    ]
    for name in kept:  # what the image is built from
        source.mkdir(exist_ok=True)
        copy = partial(shutil.copytree, symlinks=True) if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, source / name)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if origin == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        run("git", "init", "--quiet", cwd=source)
        run("git", "add", ".", cwd=source)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "commit",
            "-qm",
            "All",
            cwd=source,
        )
        requirement = f"git+{source.as_uri()}"
    run(*uv, "venv", "venv")
    run(
        *uv,
        "pip",
        "install",
        "--python",
        "venv",
        "--constraint",
        source / "requirements.txt",
        requirement,
    )
    shutil.rmtree(source)

    (record,) = tmp_path.glob("venv/lib/*/site-packages/hooklake-*.dist-info/RECORD")
    installed = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert installed == {"hooklake", record.parent.name, ".."}  # The last is bin/hooklake.
    for asset in ("pages/templates/base.html", "pages/static/live.js", "commands/hive.properties"):
        assert (record.parents[1] / "hooklake" / asset).read_text()

    for module in ("shared/__init__.py", "receiver.py", "compactor.py", "work/signal.py"):
        (tmp_path / module).parent.mkdir(exist_ok=True)
        (tmp_path / module).write_text("raise SystemExit('ran the code of a user')")
    for directory in (tmp_path, tmp_path / "work"):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        shown = run(tmp_path / "venv/bin/hooklake", "demo", cwd=directory, env=environment)
        assert re.search(r"false +200\n.*true +200\n", shown, re.DOTALL)
