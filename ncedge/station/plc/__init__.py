"""The PLC's side: one handshake, over Modbus TCP, OPC UA, EtherNet/IP, S7 or wires."""
