"""A stand-in for a node: it runs each pod's command as a process, and serves port forwarding.

Mounts are files under one folder, and the scheduler's service is loopback.
"""

import asyncio
import base64
import json
import os
import re
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml
from tornado import httpserver, web, websocket

from tests.runtime.watching import running

PORT = 10250


def kubectl(*words, **options):
    done = subprocess.run(["kubectl", *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Kubelet:
    """`stuck` may give a container's status, which is then reported in place of running it."""

    def __init__(self, namespace, folder):
        self.config = yaml.safe_load(Path(os.environ["PMG_TEST_ADMIN"]).read_text())
        cluster = self.config["clusters"][0]["cluster"]
        self.certificate = Path(os.environ["PMG_TEST_ADMIN"]).parent / "certs" / "apiserver.crt"
        self.http = httpx.Client(
            base_url=cluster["server"],
            verify=ssl.create_default_context(cafile=self.certificate),
            headers={"Authorization": f"Bearer {self.config['users'][0]['user']['token']}"},
        )
        self.namespace, self.folder = namespace, folder
        self.stuck = lambda pod: None
        self.edit = lambda words: words
        self.processes, self.stacks = {}, {}

    def get(self, kind, version="api/v1"):
        return self.http.get(f"/{version}/namespaces/{self.namespace}/{kind}").json()

    def step(self):
        for pod in self.get("pods")["items"]:
            name = pod["metadata"]["name"]
            path = f"/api/v1/namespaces/{self.namespace}/pods/{name}"
            if "deletionTimestamp" in pod["metadata"]:
                self.stacks.pop(name, ExitStack()).close()
                self.http.delete(path, params={"gracePeriodSeconds": 0})
            elif "nodeName" not in pod["spec"]:
                binding = {"metadata": {"name": name}, "target": {"name": "node"}}
                self.http.post(f"{path}/binding", json=binding)
            elif status := self.status(pod):
                headers = {"Content-Type": "application/merge-patch+json"}
                self.http.patch(f"{path}/status", json={"status": status}, headers=headers)

    def status(self, pod):
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        if stuck := self.stuck(pod):
            about = {"name": container["name"], "image": "", "imageID": "", "ready": False}
            return {"containerStatuses": [about | {"restartCount": 0} | stuck]}
        if name not in self.processes:
            with suppress(KeyError):  # a secret may not be there yet
                self.start(name, pod["spec"])
            return None
        if (code := self.processes[name].poll()) is not None:
            return {"phase": "Failed" if code else "Succeeded", "conditions": []}
        if pod["status"]["phase"] == "Running":
            return None
        if "readinessProbe" in container and not any(
            each.laddr.port == 8786 for each in self.processes[name].net_connections()
        ):
            return None
        ready = [{"type": "Ready", "status": "True"}]
        return {"phase": "Running", "conditions": ready, "containerStatuses": []}

    def start(self, name, spec):
        (container,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            volume, files = volumes[mount["name"]], {}
            if "secret" in volume:
                data = self.get(f"secrets/{volume['secret']['secretName']}")["data"]
                files = {key: base64.b64decode(value).decode() for key, value in data.items()}
            elif "configMap" in volume:
                files = self.get(f"configmaps/{volume['configMap']['name']}")["data"]
            for key, text in files.items():
                path = Path(self.localise(mount["mountPath"]), key)
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(self.localise(text))
        assert container["command"] == ["python"]
        words = self.edit([self.localise(word).replace("$$", "$") for word in container["args"]])
        environment = os.environ | {each["name"]: each["value"] for each in container["env"]}
        stack = self.stacks[name] = ExitStack()
        log = stack.enter_context((self.folder / f"{name}.log").open("w"))
        process = running([sys.executable, *words], env=environment, stderr=log)
        self.processes[name] = stack.enter_context(process)

    def localise(self, text):
        text = re.sub(rf"[\w-]+-scheduler\.{self.namespace}\.svc", "127.0.0.1", text)
        return text.replace("/etc/pmg", str(self.folder))

    async def serve(self, ended):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.certificate, self.certificate.with_suffix(".key"))
        application = web.Application([("/portForward/.*", Forward)])
        server = httpserver.HTTPServer(application, ssl_options=context)
        server.listen(PORT, "127.0.0.1")
        while not ended.is_set():
            await asyncio.to_thread(self.step)
            await asyncio.sleep(0.2)
        server.stop()


class Forward(websocket.WebSocketHandler):
    writer = None

    async def open(self):
        port = int(self.get_query_argument("port"))
        for channel in b"\0", b"\1":
            await self.write_message(channel + port.to_bytes(2, "little"), binary=True)
        try:
            reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            self.close()
            return
        self.task = asyncio.create_task(self.copy(reader))

    async def copy(self, reader):
        with suppress(OSError, websocket.WebSocketClosedError):
            while data := await reader.read(2**16):
                await self.write_message(b"\0" + data, binary=True)
        self.close()

    def on_message(self, message):
        if self.writer:
            self.writer.write(message[1:])

    def on_close(self):
        if self.writer:
            self.writer.close()


@contextmanager
def node(namespace, folder):
    folder.mkdir()
    kubelet, ended = Kubelet(namespace, folder), threading.Event()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
    }
    content = json.dumps({"metadata": {"name": "node"}, "status": status})
    kubelet.http.post("/api/v1/nodes", content=content)
    thread = threading.Thread(target=asyncio.run, args=[kubelet.serve(ended)])
    thread.start()
    try:
        yield kubelet
    finally:
        ended.set()
        thread.join()
        for stack in kubelet.stacks.values():
            stack.close()
        kubelet.http.close()
