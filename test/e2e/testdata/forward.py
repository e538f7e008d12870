"""Sends standard input through the gateway with paramiko and prints the reply.

Usage: forward.py GATEWAY_PORT KEY_FILE TARGET_PORT
"""
import sys

import paramiko

gateway_port, key_file, target_port = sys.argv[1:]
with paramiko.SSHClient() as client:
    client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
    client.connect("127.0.0.1", int(gateway_port), "alice", key_filename=key_file,
                   allow_agent=False, look_for_keys=False)
    channel = client.get_transport().open_channel(
        "direct-tcpip", ("127.0.0.1", int(target_port)), ("127.0.0.1", 0))
    channel.sendall(sys.stdin.buffer.read())
    channel.shutdown_write()
    sys.stdout.buffer.write(channel.makefile("rb").read())
