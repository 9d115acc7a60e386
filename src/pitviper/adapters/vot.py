"""pitviper as a TraX server, which is how the VOT toolkit drives a tracker."""

from pathlib import Path

import trax

from pitviper.errors import InputError
from pitviper.media.images import load_image, load_thermal
from pitviper.tracking.session import Tracker


def serve(tracker: Tracker, visible: bool, thermal: bool) -> None:
    """Answer on standard input and output until the toolkit quits. The score goes out as `confidence`."""
    channels = [one for one, used in ((trax.ImageChannel.COLOR, visible), (trax.ImageChannel.IR, thermal)) if used]
    try:
        server = trax.Server([trax.Region.RECTANGLE], [trax.Image.PATH], channels, tracker_name="pitviper")
        while (request := server.wait()).type != trax.TraxStatus.QUIT:
            paths = [Path(request.image[channel].path()) for channel in channels]
            image = load_image(paths[0]) if visible else None
            thermal_image = load_thermal(paths[-1]) if thermal else None
            if request.type == trax.TraxStatus.INITIALIZE:
                result = tracker.init(image, request.objects[0][0].bounds(), thermal=thermal_image)
            else:
                result = tracker.update(image, thermal=thermal_image)
            server.status([(trax.Rectangle.create(*result.box), {"confidence": result.score})])
    except trax.TraxException as error:
        raise InputError(f"this command is for the VOT toolkit to start: {error}") from error
