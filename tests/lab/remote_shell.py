"""What mpiexec needs of ssh, between the lab's nodes: the command gets the connection as its three streams."""

import contextlib

from tests.lab.cluster import until

SERVER = """
import os, socket, subprocess
server = socket.create_server(("", 5140))
open(f"listening-{socket.gethostname()}", "w").close()
while True:
    connection, _ = server.accept()
    command = b"".join(iter(lambda: connection.recv(1) or b"\\0", b"\\0"))
    subprocess.Popen(["sh", "-c", command], stdin=connection, stdout=connection, stderr=connection)
    connection.close()
"""
CLIENT = """
import os, socket, sys
host, *command = sys.argv[next(at for at, word in enumerate(sys.argv) if at and word[0] != "-") :]
connection = socket.create_connection((host, 5140))
connection.sendall(os.fsencode(" ".join(command)) + b"\\0")
for data in iter(lambda: connection.recv(9999), b""):
    os.write(1, data)
"""


@contextlib.contextmanager
def remote_shells(lab):
    """Gives the variables that make MPICH and Open MPI use it. The lab's next start ends the servers."""
    lab.disturbed = True
    lab.write("rshd.py", SERVER)
    client = lab.write("rsh", f"#!{lab.folder}/python/bin/python\n{CLIENT}")
    for node in lab.nodes:
        lab.ask("setsid -f python rshd.py </dev/null >/dev/null 2>&1", on=node)
    until(lambda: len(list(lab.home.glob("listening-*"))) == len(lab.nodes), "the remote shells")
    yield {
        "HYDRA_LAUNCHER": "rsh",
        "HYDRA_LAUNCHER_EXEC": client,
        "PRTE_MCA_plm": "ssh",
        "PRTE_MCA_plm_ssh_agent": client,
        "PRTE_MCA_ras": "^pbs",
    }
