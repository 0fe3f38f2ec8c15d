package configarea

import (
	"bytes"
	"testing"

	"imgbuild/internal/testutil/fuzzseed"
)

// An embed area gives no more than the limit, and what it gives can be embedded again.
func FuzzUnpack(f *testing.F) {
	area, err := Pack([]byte(`{"ignition":{"version":"3.5.0"}}`))
	if err != nil {
		f.Fatal(err)
	}
	fuzzseed.Add(f, append(area, make([]byte, 32)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := Unpack(data)
		if err != nil || len(config) == 0 {
			return
		}
		if len(config) > MaxUnpackedSize {
			t.Fatalf("it gives %d bytes", len(config))
		}
		packed, packErr := Pack(config)
		if again, err := Unpack(packed); packErr != nil || err != nil || !bytes.Equal(again, config) {
			t.Fatalf("got %q, and then %q: %v, %v", config, again, packErr, err)
		}
	})
}
