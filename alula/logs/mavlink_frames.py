"""Where a MAVLink 1 or 2 frame begins and ends, on a link or in a log. pymavlink gives each message's layout."""

from typing import Any, NamedTuple

from pymavlink.generator.mavcrc import x25crc

V1, V2 = 0xFE, 0xFD
SIGNATURE_BYTES = 13
LONGEST_HEADER = 10

# Alula at the field. It is not a ground station's usual 255, so ArduPilot's failsafe can tell the two apart.
OURSELVES = (254, 190)

# Alula's own records in a .tlog, which are never sent: lines of JSON, cut into TUNNEL messages of a private type.
FORMAT_VERSION = 1
NOTE_TYPE, NOTE_BYTES = 0xA1A1, 128
TRACE_FLOATS = 58
CRAZYFLIE_PULSES = (1000, 2000)  # as which its motors' duties of 0 and 1 are written


class Frame(NamedTuple):
    """The first four are places in the data."""

    start: int
    payload: int
    checksum: int
    end: int
    sequence: int
    sender: tuple[int, int]
    number: int  # of the message

    @property
    def is_signed(self) -> bool:
        return self.end > self.checksum + 2

    def is_sound(self, data: bytes, kind: Any) -> bool:
        checksum = x25crc(data[self.start + 1 : self.checksum] + bytes([kind.crc_extra])).crc
        return bool(checksum == int.from_bytes(data[self.checksum : self.checksum + 2], "little"))


def frame_at(data: bytes, at: int) -> Frame | None:
    """None if no frame can start there. Its end may lie beyond the data's, and nothing else is then to be trusted."""
    header = data[at : at + LONGEST_HEADER].ljust(LONGEST_HEADER, b"\0")
    if header[0] == V2 and header[2] <= 1:  # the only flag is that of a signature
        checksum, number = at + 10 + header[1], int.from_bytes(header[7:], "little")
        end = checksum + 2 + SIGNATURE_BYTES * header[2]
        return Frame(at, at + 10, checksum, end, header[4], (header[5], header[6]), number)
    if header[0] == V1:
        checksum = at + 6 + header[1]
        return Frame(at, at + 6, checksum, checksum + 2, header[2], (header[3], header[4]), header[5])
    return None
