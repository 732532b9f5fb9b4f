"""The PLC's side: one handshake, over Modbus TCP or OPC UA."""
