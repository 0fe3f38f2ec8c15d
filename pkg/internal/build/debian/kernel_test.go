package debian

import (
	"slices"
	"testing"
)

func TestAKeptModuleKeepsWhatItNeeds(t *testing.T) {
	const dependencies = `kernel/drivers/media/usb/uvc/uvcvideo.ko.xz: kernel/drivers/media/mc/mc.ko.xz
kernel/drivers/media/mc/mc.ko.xz:
kernel/drivers/media/radio/radio.ko.xz: kernel/sound/core/snd.ko.xz
kernel/sound/core/snd.ko.xz:
kernel/drivers/mediator/other.ko.xz:
`
	got := unwantedModules("# A comment\n\nsound\ndrivers/media\n+drivers/media/usb/uvc\n", dependencies)
	if want := []string{"kernel/drivers/media/radio/radio.ko.xz", "kernel/sound/core/snd.ko.xz"}; !slices.Equal(got, want) {
		t.Errorf("it drops %q", got)
	}
}
