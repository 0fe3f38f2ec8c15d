package disk

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFileSystemIsFullOfBytesOrOfFiles(t *testing.T) {
	const megabyte = 1 << 20
	for name, test := range map[string]struct {
		usage unix.Statfs_t
		want  string
	}{
		"room":                {usage: unix.Statfs_t{Blocks: 100000, Bavail: 200, Files: 1000, Ffree: 500}},
		"small and empty":     {usage: unix.Statfs_t{Blocks: 32, Bavail: 30}},
		"only root's reserve": {usage: unix.Statfs_t{Blocks: 100000, Bfree: 5000}, want: "/var is full"},
		"no inodes":           {usage: unix.Statfs_t{Blocks: 1000, Bavail: 500, Files: 1000}, want: "/var is full, as it has no inodes left"},
	} {
		test.usage.Bsize = megabyte
		if got := checkUsage("/var", test.usage); got.Cause != test.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
