package output

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/gather"
)

// The kinds of output. Image names those of images.
const (
	Snapshot       Kind = "an etcd snapshot"
	Kubeconfig     Kind = "an admin kubeconfig"
	Token          Kind = "a bootstrap credential"
	JoinStick      Kind = "a join stick"
	ReleaseStick   Kind = "a release stick"
	EditsStick     Kind = "a stick with edits"
	ReportStick    Kind = "a stick for reports"
	Edits          Kind = "the edits"
	StickProfile   Kind = "a stick's node.toml"
	Logs           Kind = "an archive of logs"
	CacheExport    Kind = "an export of the cache"
	Key            Kind = "a key"
	TestReport     Kind = "a rehearsal's report"
	Checksums      Kind = "a list of checksums"
	SBOM           Kind = "an SBOM"
	BlockMap       Kind = "a block map"
	Catalogue      Kind = "a box's catalogue"
	CompressedDisk Kind = "a compressed disk"
	Manifest       Kind = "an osbuild manifest"
	Ignition       Kind = "a node's Ignition config"
)

// headSize is enough for each of the signatures.
const headSize = 4096

// signatures tell the kinds that belong to no cluster by the start of their text.
var signatures = []struct {
	kind    Kind
	pattern *regexp.Regexp
}{
	{Checksums, regexp.MustCompile(`^\\?[0-9a-f]{64}  `)},
	{SBOM, regexp.MustCompile(`(?s)^\{.*"Tool: imgbuild`)},
	{BlockMap, regexp.MustCompile(`^<\?xml .*\n<bmap version=`)},
	{Catalogue, regexp.MustCompile(`^\{\s*"name": "imgbuild/`)},
	{TestReport, regexp.MustCompile(`(?s)^<\?xml .*name="imgbuild lab rehearse"`)},
}

// Identify tells a file or a folder by its content, so it knows the outputs of earlier releases too.
func Identify(path string) Content {
	for _, read := range []func(string) Content{readSnapshot, readImage, readStick, readArchive, readText, readRecordedImage} {
		if content := read(path); content.Kind != "" {
			return content
		}
	}
	return Content{}
}

func readHead(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, headSize))
	return head
}

func readArchive(path string) Content {
	if cache.IsExport(path) {
		return Content{Kind: CacheExport}
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(readHead(path)))
	if err != nil {
		return Content{}
	}
	// A tar file starts with the name of its first entry. A long name is in the block after that.
	start, _ := io.ReadAll(io.LimitReader(unpacked, 1024))
	if !bytes.Contains(start, []byte(gather.TopFolder)) {
		return Content{}
	}
	return Content{Kind: Logs, Cluster: strings.Fields(unpacked.Comment)}
}

// currentUse finds a file that a loop device or a running VM has as its disk.
func currentUse(path string, info fs.FileInfo) string {
	if loops := blockdev.LoopsOn(info); len(loops) > 0 {
		return "is in use by " + loops[0].Path()
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return "is in use by a VM or another program"
	}
	return ""
}

// isBlank holds for a file that is empty, or has nothing but zeros.
func isBlank(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	chunk := make([]byte, 1<<20)
	for offset := int64(0); ; {
		offset, err = file.Seek(offset, unix.SEEK_DATA)
		if err != nil {
			return errors.Is(err, unix.ENXIO) // Only a hole is left.
		}
		count, err := file.Read(chunk)
		if err != nil || bytes.Count(chunk[:count], []byte{0}) < count {
			return false
		}
		offset += int64(count)
	}
}
