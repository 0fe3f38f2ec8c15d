package image

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"testing"

	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/testutil/released"
)

func unpackRecording(t *testing.T, name string) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(released.Read(t, "image/"+name)))
	if err != nil {
		t.Fatal(err)
	}
	content, err := io.ReadAll(reader)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestReleasedEmbedAreasOpenWhole(t *testing.T) {
	partition, err := configarea.ParsePartition(bytes.NewReader(unpackRecording(t, "config-partition.gz")))
	info, infoErr := parseInfo(partition.Info)
	released.ExpectWhole(t, partition.Info, info, errors.Join(err, infoErr))

	onDisk, diskErr := configarea.Unpack(partition.Archive)
	onISO, isoErr := configarea.Unpack(unpackRecording(t, "iso-embed-area.gz"))
	if err := errors.Join(diskErr, isoErr); err != nil || !bytes.Equal(onDisk, onISO) || !bytes.Contains(onISO, []byte("/etc/imgbuild/node.json")) {
		t.Errorf("the disk has %d bytes of config and the ISO %d: %v", len(onDisk), len(onISO), err)
	}
}
