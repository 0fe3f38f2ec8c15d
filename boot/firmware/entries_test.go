package firmware

import (
	"slices"
	"testing"
)

func TestTheEntryGoesBeforeOtherSystemsAndAfterTheInstaller(t *testing.T) {
	const network, stick, shell, oldSystem, own = 1, 2, 3, 8, 9
	for name, c := range map[string]struct{ order, current, want []uint16 }{
		"the network is first":       {[]uint16{network, oldSystem, shell}, []uint16{network}, []uint16{network, own, oldSystem, shell}},
		"a stick from the boot menu": {[]uint16{oldSystem, network, stick}, []uint16{stick}, []uint16{own, oldSystem, network, stick}},
		"a stick without a place":    {[]uint16{shell, network}, []uint16{stick}, []uint16{own, shell, network}},
		"a second installation":      {[]uint16{own, network, stick}, []uint16{stick}, []uint16{network, stick, own}},
		"no order":                   {nil, nil, []uint16{own}},
	} {
		if got := placeInOrder(own, c.order, c.current, func(number uint16) bool { return number == oldSystem }); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if !startsFile(loadOption(Partition{}, "EFI/debian/shimx64.efi")) || startsFile(text("UEFI PXEv4")) {
		t.Error("a system is not told from a device")
	}
}
