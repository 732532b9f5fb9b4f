"""The register map, under the name that the first release gave it."""

from ncedge.station.plc.registers import REGISTERS, VERDICTS

__all__ = ["REGISTERS", "VERDICTS"]
