from serial.tools.list_ports_common import ListPortInfo

RASPBERRY_PI_VENDOR_ID = 0x2E8A


def create_usb_port_info(path, vendor_id=RASPBERRY_PI_VENDOR_ID, serial_number="E661"):
    """Return an entry of pyserial's `comports()` list."""
    info = ListPortInfo(str(path), skip_link_detection=True)
    info.vid = vendor_id
    info.serial_number = serial_number
    return info
