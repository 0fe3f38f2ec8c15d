package image

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/ulikunitz/xz"

	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/testutil/testneed"
)

func extract(t *testing.T, iso, path string) []byte {
	t.Helper()
	out := filepath.Join(t.TempDir(), "file")
	run(t, "xorriso", "-osirrox", "on", "-indev", iso, "-extract", path, out)
	return must(os.ReadFile(out))
}

func TestAreaIsTheFileThatTheBootLoaderReads(t *testing.T) {
	files := must(ISOFiles(info))
	for i := range 100 { // a directory of several blocks
		files[fmt.Sprintf("/images/filler%d.img", i)] = []byte("x")
	}
	for _, level := range []string{"1", "3"} {
		area := extract(t, personalized(t, newISO(t, files, "-iso-level", level), config), ISOAreaPath)
		if got, err := configarea.Unpack(area); len(area) != 262144 || !bytes.Equal(got, config) {
			t.Errorf("level %s: an area of %d bytes holds %q, %v", level, len(area), got, err)
		}
	}
}

func TestPointerMayNameAPartOfAnotherFile(t *testing.T) {
	boot := append(append([]byte("head"), make([]byte, 1024)...), "tail"...)
	withPointer := func(pointer string) string {
		return newISO(t, map[string][]byte{"/images/cdboot.img": boot, isoPointerPath: []byte(pointer)})
	}
	image := personalized(t, withPointer(`{"file":"images/cdboot.img","offset":4,"length":1024}`), config)
	assertConfig(t, image, config)
	if got := extract(t, image, "/images/cdboot.img"); !bytes.HasPrefix(got, []byte("head\xfd7zXZ")) || !bytes.HasSuffix(got, []byte("tail")) {
		t.Errorf("the file holds %q", got)
	}
	for pointer, want := range map[string]string{
		`{"file":"images/cdboot.img","offset":9,"length":1024}`: "impossible size",
		`{"file":"images/cdboot.img","offset":-4}`:              "impossible size",
		`{"file":"images"}`: "no Ignition embed area",
		`{`:                 "not valid JSON",
	} {
		_, _, err := Read(withPointer(pointer))
		wantError(t, err, want)
	}
}

func TestCoreOSISOs(t *testing.T) {
	samples := must(filepath.Glob(testneed.OutsideData(t, "coreos-iso") + "/*.iso.xz"))
	if len(samples) == 0 {
		t.Fatal("there is no sample")
	}
	for _, sample := range samples {
		t.Run(filepath.Base(sample), func(t *testing.T) {
			blank := tempFile(t, must(io.ReadAll(must(xz.NewReader(bytes.NewReader(must(os.ReadFile(sample))))))))
			assertConfig(t, blank, nil)
			image := personalized(t, blank, config)
			if got := assertConfig(t, image, config); !got.Foreign() || got.Format != ISO {
				t.Errorf("got %+v", got)
			}
			if got, err := configarea.Unpack(extract(t, image, ISOAreaPath)); !bytes.Equal(got, config) {
				t.Errorf("the area holds %q, %v", got, err)
			}
		})
	}
}
