"""Child processes that never outlive their parent."""

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    """For a child to call. An orphan would hold its rank's sockets open, and others would wait."""

    def follow() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
