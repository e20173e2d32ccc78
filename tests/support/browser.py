"""Rendering a page in headless Chromium."""

import os
import shutil
import subprocess
import tempfile

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def run_chromium(page, *arguments):
    """Open the file `page`, and return Chromium's standard output."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Its sandbox refuses to run as root.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [find_chromium(), *FLAGS.split(), *["--no-sandbox"] * is_root]
        command += [f"--user-data-dir={profile}", *arguments, page.resolve().as_uri()]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=180, check=True
        ).stdout
