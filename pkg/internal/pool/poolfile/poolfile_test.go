package poolfile

import (
	"reflect"
	"strings"
	"testing"

	"imgbuild/pkg/internal/vm"
)

const least = "name = 'Batch'\nprovider = 'libvirt'\nimage = 'out/worker.qcow2'\nreplicas = 5\n"

func TestDefaults(t *testing.T) {
	got, err := Parse("/site/batch.toml", []byte(least+"[size]\ncpus = 4\n"))
	want := Pool{Version: 1, Name: "batch", Provider: Libvirt, Image: "/site/out/worker.qcow2", Replicas: 5,
		Size: vm.Size{CPUs: 4, MemoryMiB: 1536}, Timeouts: Timeouts{"20m", "5m", "10m0s"}, Libvirt: vm.Libvirt{Network: "default"}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(least, "replicas", "replica", 1):       "the key replicas is missing",
		strings.Replace(least, "5", "-1", 1):                   "f:4: replicas: -1 is out of range",
		strings.Replace(least, "libvirt", "aws", 1):            "use libvirt or vsphere",
		strings.Replace(least, "Batch", "a/b", 1):              "not a valid name",
		least + "version = 2":                                  "format version 2",
		least + "[size]\nmemory_mib = 4":                       "size.memory_mib: 4 is out of range",
		least + "[labels]\n'node-role.kubernetes.io/gpu' = ''": "does not let a node give itself",
		least + "taints = ['a']":                               "taint's effect",
		least + "[timeouts]\njoin = '5'":                       `like "15m"`,
		least + "[vsphere]\ndatastore = 'a'":                   "another provider",
		least + "[libvirt]\nnetwork = 'a'\nbridge = 'b'":       "one interface",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestThumbprintInAnySpelling(t *testing.T) {
	for _, text := range []string{strings.Repeat("ab", 32), strings.Repeat("AB:", 31) + "AB", strings.Repeat("ab ", 32)} {
		if got, err := thumbprint(text); err != nil || got != strings.Repeat("AB:", 31)+"AB" {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
}
