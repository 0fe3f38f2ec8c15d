package firmware

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"testing"
)

// event returns an entry of the event log, with a SHA-1 of zeros and a SHA-256 of fill.
func event(pcr, kind uint32, fill byte) (entry []byte) {
	for _, number := range []uint32{pcr, kind, 2} {
		entry = binary.LittleEndian.AppendUint32(entry, number)
	}
	return slices.Concat(entry, []byte{0x04, 0}, make([]byte, 20), []byte{0x0b, 0}, bytes.Repeat([]byte{fill}, 32), []byte{3, 0, 0, 0}, []byte("abc"))
}

func TestOnlyTheDriversThatHaveRunStayAllowed(t *testing.T) {
	const application, driver, separator = 0x80000003, 0x80000004, 4
	log := slices.Concat(make([]byte, 28), []byte{2, 0, 0, 0, 9, 9},
		event(0, driver, 1), event(2, driver, 2), event(2, separator, 3), event(4, application, 4), event(2, driver+1, 5))
	want := [][]byte{bytes.Repeat([]byte{2}, 32), bytes.Repeat([]byte{5}, 32)}
	if got := driverDigests(log); !reflect.DeepEqual(got, want) {
		t.Errorf("it allows %x", got)
	}
	for size := range log {
		if got := driverDigests(log[:size]); len(got) > 0 && !reflect.DeepEqual(got, want[:len(got)]) {
			t.Fatalf("a log of %d bytes allows %x", size, got)
		}
	}
}
