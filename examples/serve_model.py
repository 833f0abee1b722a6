"""Serves an export with Ray Serve. Requests that arrive together are classified as one batch.

    pip install "ray[serve]"
    python examples/serve_model.py MODEL
    curl --data-binary @photo.jpg http://127.0.0.1:8000/

It starts a Ray of its own, which listens only on this machine. On a cluster, deploy `app` instead:

    serve run serve_model:app folder=/shared/model
"""

import asyncio
import contextlib
import os
import sys
import threading

import thawtune


def keep_replica_on_this_machine():
    """Serve opens a port for each replica on every interface, and has no setting for that."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: bind(server, "127.0.0.1:0")


def app(arguments):
    # Imported late, so that `thawtune.embedded_ray` can first keep Ray on this machine.
    from ray import serve
    from starlette.responses import JSONResponse

    @serve.deployment(max_ongoing_requests=32)
    class Classifier:
        def __init__(self, folder):
            if arguments.get("is_local"):
                keep_replica_on_this_machine()
            self.model = thawtune.load_model(folder)

        @serve.batch(max_batch_size=16, batch_wait_timeout_s=0.01)
        async def classify(self, contents):
            try:
                # In a thread, so that the next batch can gather meanwhile.
                return await asyncio.to_thread(self.model.predict, contents)
            except thawtune.InputError:
                return [{"error": "not an image that can be read"} for _ in contents]

        async def __call__(self, request):
            row = await self.classify(await request.body())
            return JSONResponse(row, status_code=400 if "error" in row else 200)

    return Classifier.bind(arguments["folder"])


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt), thawtune.embedded_ray():
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": 8000})
        serve.run(app({"folder": os.path.abspath(sys.argv[1]), "is_local": True}))
        print("Serving on http://127.0.0.1:8000/. Press Ctrl-C to stop.", flush=True)
        threading.Event().wait()
