"""Where and when a photo was taken."""

from contextlib import suppress
from datetime import datetime
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base


class Shot(NamedTuple):
    latitude: float | None = None  # of the camera, in degrees
    longitude: float | None = None
    altitude: float | None = None  # metres above sea level
    time: str | None = None  # ISO 8601 on the camera's clock, with its offset if it gave one


def read_shot(path: Path) -> Shot:
    """What the photo's EXIF does not hold, or holds garbled, is None."""
    gps: dict[int, Any] = {}
    details: dict[int, Any] = {}
    with suppress(OSError, SyntaxError, ValueError), Image.open(path) as image:
        exif = Image.Image.getexif(image)  # PNG's own would decode the whole image
        gps, details = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
    return Shot(*_position(gps), time=_time(details))


def _position(gps: dict[int, Any]) -> tuple[float | None, float | None, float | None]:
    latitude = _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), "S")
    longitude = _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), "W")
    if latitude is None or longitude is None or latitude == longitude == 0:  # zeros mean no fix
        return None, None, None
    altitude = None
    with suppress(KeyError, TypeError, ValueError):
        below = gps.get(GPS.GPSAltitudeRef) in (1, b"\x01")
        if isfinite(metres := float(gps[GPS.GPSAltitude])):
            altitude = round(-metres if below else metres, 3)
    return latitude, longitude, altitude


def _degrees(parts: Any, side: object, negative: str) -> float | None:
    with suppress(TypeError, ValueError):
        if isfinite(degrees := sum(float(part) / 60**i for i, part in enumerate(parts))):
            return round(-degrees if str(side).upper().startswith(negative) else degrees, 8)
    return None


def _time(details: dict[int, Any]) -> str | None:
    taken, offset = (
        str(details.get(tag, "")).strip("\0 ")
        for tag in (Base.DateTimeOriginal, Base.OffsetTimeOriginal)
    )
    for text, pattern in (taken + offset, "%Y:%m:%d %H:%M:%S%z"), (taken, "%Y:%m:%d %H:%M:%S"):
        with suppress(ValueError):
            return datetime.strptime(text, pattern).isoformat()
    return None
