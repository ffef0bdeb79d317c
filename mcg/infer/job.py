"""One run of `predict`: photos, rasters and videos in turn, into the same writers."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from mcg.detections import Detections
from mcg.detections.labels import LABEL_WRITERS
from mcg.detections.write import Item, new_file, results_writer
from mcg.errors import UserError
from mcg.files import NotWritten
from mcg.images.decode import load_image
from mcg.images.exif import read_shot
from mcg.infer.counts import IMAGES, Counts
from mcg.infer.detector import Detector
from mcg.infer.duplicates import remapped
from mcg.infer.inputs import Stream, is_raster, is_video
from mcg.infer.object_table import FRAME_COLUMNS, MAP_COLUMNS, PHOTO_COLUMNS, object_table
from mcg.infer.pictures import drawn, save_picture
from mcg.infer.plan import MAP_FORMATS, Plan
from mcg.infer.summary import Summary
from mcg.infer.tiling.frames import Frame
from mcg.runtime.console import notice, track
from mcg.runtime.parallel import parallel_map

if TYPE_CHECKING:
    from mcg.infer.regions import Line, Zone

FRAMES, TRACKS, VIDEO = "frames", "tracks.txt", "video.mp4"


class Job:
    """Writes into `folder` and fills in `summary`. `files` closes what it opens."""

    def __init__(
        self,
        detector: Detector,
        plan: Plan,
        folder: Path,
        files: ExitStack,
        stop: Event,
        summary: Summary,
    ) -> None:
        self.detector, self.plan, self.folder = detector, plan, folder
        self.stop, self.summary = stop, summary
        self.least = detector.threshold if plan.threshold is None else plan.threshold
        self.draw = plan.draw and not plan.as_labels
        self._sort_sources()
        classes = detector.classes
        if plan.classes:
            plan.classes.check(classes)
            classes = plan.classes.of(classes).classes
        lines: list[Line] = []
        zones: list[Zone] = []
        if len(plan.lines) or len(plan.zones):
            from mcg.infer.regions import regions

            lines, zones = regions(plan.lines, plan.zones)
        self.regions = [*lines, *zones]
        timed, tracking = bool(self.videos), plan.video.track
        self.counts = Counts(folder, files, classes, timed, tracking, lines, zones)
        self.labels = plan.as_labels and LABEL_WRITERS[plan.as_labels](folder, classes)
        if self.labels:
            files.callback(self.labels.close)
        columns = [
            *PHOTO_COLUMNS * bool(self.photos),
            *MAP_COLUMNS * bool(self.rasters),
            *FRAME_COLUMNS * timed,
            *["track"] * tracking,
        ]
        wanted = plan.format == "csv"
        self.table = files.enter_context(object_table(folder, columns)) if wanted else None

    def _sort_sources(self) -> None:
        plan = self.plan
        placed = plan.format in ("csv", *MAP_FORMATS) or self.detector.metres_per_pixel is not None
        whole = plan.as_labels or plan.for_scoring  # a data set's images are read as `eval` does
        self.photos: dict[str, Path] = {}
        self.rasters: dict[str, Path] = {}
        self.videos: dict[str, Path | Stream] = {}
        for name, source in plan.sources.items():
            if isinstance(source, Stream) or is_video(source):
                self.videos[name] = source
            elif not whole and is_raster(source, placed):
                self.rasters[name] = source
            else:
                self.photos[name] = source
        if plan.format in MAP_FORMATS and (others := {**self.photos, **self.videos}):
            raise UserError(
                f"{next(iter(others.values()))}: --format {plan.format} needs georeferenced "
                "GeoTIFFs, and this is none. --format csv gives each photo's GPS position."
            )

    def run(self) -> None:
        if self.photos or self.rasters:
            with self._results(self.folder) as write:
                self._photos(write)
                for name, path in self.rasters.items():
                    with self._skipped_if_damaged():
                        self._raster(name, path, write)
            self.counts.finish(IMAGES, video=False)
        for name, source in self.videos.items():
            with self._skipped_if_damaged():
                self._video(name, source)
        self.summary.counts = {what: dict(row) for what, row in self.counts.totals.items()}

    def _photos(self, write: Callable[[Item], None]) -> None:
        detector, rule = self.detector, self.detector.pixel_rule
        waiting: deque[tuple[str, tuple[int, int]]] = deque()  # for their detections

        def readable() -> Iterator[Frame]:
            paths = takewhile(lambda _: not self.stop.is_set(), self.photos.values())
            reads = zip(self.photos, detector.read(paths), strict=False)
            for name, frame in track(reads, "Detecting", len(self.photos)):
                if isinstance(frame, Frame):
                    waiting.append((name, (frame.width, frame.height)))
                    yield frame
                else:
                    self._damaged(frame)

        def pictured(item: Item) -> Item:
            name, _, found = item
            image = load_image(self.photos[name], rule=rule)
            kept = found[found.scores >= self.least]
            save_picture(self.folder, name, drawn(image, kept, self.regions, enlarge=True))
            return item

        if not self.photos:
            return
        scored = self.plan.for_scoring
        frames = readable()
        results = detector.candidates_in(frames) if scored else detector.detect(frames, self.least)
        items = ((*waiting.popleft(), self._select(found)) for found in results)
        # Closed first, so that no thread is still drawing when a failure removes the folder.
        with closing(parallel_map(pictured, items) if self.draw else items) as done:
            for name, size, found in done:
                write((name, size, found))
                path, kept = self.photos[name], found[found.scores >= self.least]
                self._check_regions(size)
                self.counts.add([_file_name(name, path)], kept)
                if self.table:
                    shot = dict(zip(PHOTO_COLUMNS, read_shot(path), strict=True))
                    self.table(_file_name(name, path), kept, shot)
                if self.labels:
                    self.labels.add(name, path, kept, rule)
                self.summary.images += 1

    def _raster(self, name: str, path: Path, write: Callable[[Item], None]) -> None:
        from mcg.images.raster import Raster
        from mcg.infer.geo.objects import MapObjects, check_placed
        from mcg.infer.geo.windows import objects_in, overview

        if self.stop.is_set():
            return
        with closing(Raster(path, self.detector.pixel_rule)) as raster:
            format = self.plan.format or ("geojson" if raster.on_earth else None)
            if format in MAP_FORMATS:
                check_placed(raster, on_earth=format == "geojson")
            self._check_regions((raster.width, raster.height))
            every = objects_in(self.detector, raster, self.least, self.stop)
            found = self._select(every.detections)
            objects = MapObjects(found, raster)
            write((name, (raster.width, raster.height), found))
            self.counts.add([_file_name(name, path)], found)
            if self.table:
                self.table(_file_name(name, path), found, objects.columns())
            if format in MAP_FORMATS:
                objects.save(new_file(self.folder, f"{name}.{format}"))
            self.summary.images += 1
            if self.draw and not self.stop.is_set():
                save_picture(self.folder, name, overview(objects))

    def _video(self, name: str, source: Path | Stream) -> None:
        from mcg.infer.video.detect import Video
        from mcg.infer.video.writer import VideoWriter

        if tracking := self.plan.video.track:
            from mcg.infer.video.tracks import visdrone_mot_lines
        if self.stop.is_set():
            return
        shown = _file_name(name, source) if isinstance(source, Path) else str(source)
        with ExitStack() as files:
            video = files.enter_context(closing(Video(source, self.plan.video, self.stop)))
            files.callback(self.counts.finish, shown, video=True)
            # Each of several videos has a folder, named in full so that it is no image's.
            inside = f"{shown}/" if len(self.plan.sources) > 1 else ""
            write = files.enter_context(self._results(self.folder / inside / FRAMES))
            tracks = writer = None
            if tracking:
                tracks = files.enter_context(new_file(self.folder, inside + TRACKS).open("w"))
            if self.draw:
                path = new_file(self.folder, inside + VIDEO)
                writer = files.enter_context(
                    closing(VideoWriter(path, video.rate, video.time_base))
                )
            results = video.detect(self.detector, self.least, self._select)
            for frame, found, tracked in track(results, "Detecting", video.length):
                number, seconds = frame.number, round(video.seconds(frame.ticks), 3)
                size = frame.pixels.shape[1], frame.pixels.shape[0]
                self._check_regions(size)
                write((f"{number:06}", size, found))
                self.counts.add([shown, number, seconds], found, tracked)
                if self.table:
                    self.table(shown, found, {"frame": number, "seconds": seconds})
                if self.labels:
                    self.labels.add(f"{name}_{number:06}", Image.fromarray(frame.pixels), found)
                if tracks and tracked is not None:
                    tracks.write(visdrone_mot_lines(number, tracked))
                if writer:
                    boxes = found if tracked is None else tracked
                    picture = drawn(Image.fromarray(frame.pixels), boxes, self.regions)
                    writer.write(frame._replace(pixels=np.asarray(picture)))
                self.summary.frames += 1
        self.summary.dropped += video.dropped
        if damage := video.damage():
            self.summary.errors.append(damage)
            notice(str(damage))

    def _select(self, found: Detections) -> Detections:
        return remapped(found, self.plan.classes, self.detector.nms_iou)

    @contextmanager
    def _results(self, folder: Path) -> Iterator[Callable[[Item], None]]:
        """A writer of the formats that `mcg eval` reads. It does nothing for the others."""
        format = self.plan.format or "visdrone"
        if self.labels or format not in ("visdrone", "coco", "yolo"):
            yield lambda item: None
        else:
            with results_writer(folder, format) as write:
                yield write

    def _check_regions(self, size: tuple[int, int]) -> None:
        if not (self.summary.images or self.summary.frames):
            for region in self.regions:
                region.check(*size)

    @contextmanager
    def _skipped_if_damaged(self) -> Iterator[None]:
        try:
            yield
        except NotWritten:
            raise
        except UserError as error:
            self._damaged(error)

    def _damaged(self, error: UserError) -> None:
        if len(self.plan.sources) == 1:
            raise error
        self.summary.errors.append(error)
        notice(str(error))


def _file_name(name: str, path: Path) -> str:
    """With its extension, which also keeps a spreadsheet from reading `0042` as a number."""
    return name if name.rpartition("/")[2] == path.name else name + path.suffix
