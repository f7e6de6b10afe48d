"""Prints whether a call gets through. Usage: tls.py cleartext|TRUSTED_CERTIFICATE ENDPOINT"""

import sys
from pathlib import Path

import grpc
from rocketmq.grpc_protocol.service_pb2_grpc import MessagingServiceStub

from api import Client, message

client = Client()
if sys.argv[1] != "cleartext":
    trust = grpc.ssl_channel_credentials(Path(sys.argv[1]).read_bytes())
    options = [("grpc.ssl_target_name_override", "broker.example")]
    client.stub = MessagingServiceStub(grpc.secure_channel(sys.argv[2], trust, options))
try:
    client.send(message("Normal", bytes(1 << 20)))
    print("sent", end="")
except grpc.RpcError as error:
    print(error.code().name, end="")
