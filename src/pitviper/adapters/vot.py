"""pitviper as a TraX server, which is how the VOT toolkit drives a tracker."""

from pathlib import Path

import trax

from pitviper.errors import InputError
from pitviper.media.images import load_heat, load_image
from pitviper.tracking.session import Tracker


def serve(tracker: Tracker, visible: bool, thermal: bool) -> None:
    """Answer on standard input and output until the toolkit quits. The score goes out as `confidence`."""
    channels = [trax.ImageChannel.COLOR] * visible + [trax.ImageChannel.IR] * thermal
    try:
        server = trax.Server([trax.Region.RECTANGLE], [trax.Image.PATH], channels, tracker_name="pitviper")
        while (request := server.wait()).type != trax.TraxStatus.QUIT:
            paths = [Path(request.image[channel].path()) for channel in channels]
            image, heat = load_image(paths[0]) if visible else None, load_heat(paths[-1]) if thermal else None
            if request.type == trax.TraxStatus.INITIALIZE:
                result = tracker.init(image, request.objects[0][0].bounds(), thermal=heat)
            else:
                result = tracker.update(image, thermal=heat)
            server.status([(trax.Rectangle.create(*result.box), {"confidence": result.score})])
    except trax.TraxException as error:
        raise InputError(f"this command is for the VOT toolkit to start: {error}") from error
