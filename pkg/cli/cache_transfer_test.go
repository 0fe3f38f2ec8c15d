package cli

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

func digestOf(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (s imageShell) download(contents ...string) {
	s.Helper()
	store, err := cache.Open()
	s.check(err)
	defer store.Close()
	for _, content := range contents {
		_, err = store.PutBlob(strings.NewReader(content), "")
		s.check(err)
	}
}

func TestExportCarriesWhatALockNamesToAnotherCache(t *testing.T) {
	s := newImageShell(t)
	s.run("cache export all", exitFailed, "run 'imgbuild lock' first")
	manifest := fmt.Sprintf(`{"schemaVersion":2,"config":{"digest":"sha256:%s"},"layers":[{"digest":"sha256:%s"}]}`, digestOf("config"), digestOf("layer"))
	s.download("deb", "unrelated", manifest, "config")
	s.run("cache export all --json", exitDone, `"items": 4`)

	debs := []lock.Package{{Name: "bash", Version: "5", SHA256: digestOf("deb")}}
	s.check(lock.Lock{Version: 1, Arch: "amd64", Created: time.Now(), Debian: lock.Debian{Tools: debs, System: debs, Kernel: debs, Initramfs: debs, Parts: debs},
		Kubernetes: lock.Kubernetes{Programs: []lock.Program{{Name: "kubelet", SHA256: digestOf("kubelet")}}},
		Containers: []lock.Container{{Name: "example.com/app:1", Digest: "sha256:" + digestOf(manifest)}},
	}.Write(lock.DefaultFile))
	s.run("cache export locked", exitFailed, "lacks 2", "kubelet, example.com/app:1", "run 'imgbuild lock'")
	s.download("kubelet", "layer")
	s.run("cache export imgbuild.lock", exitFailed, "is not an export")
	s.run("cache export locked --lock absent.lock", exitFailed, "absent.lock")
	s.run("cache export -", exitUsage)
	s.run("cache export locked --json", exitDone, `"items": 5`)

	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	s.run("cache import locked", exitDone, "imported")
	s.run("cache import locked", exitDone, "imported")
	s.run("cache export all", exitDone)
	first, err := os.ReadFile("locked")
	s.check(err)
	if second, err := os.ReadFile("all"); err != nil || !bytes.Equal(first, second) {
		t.Errorf("the other cache exports other bytes (%v)", err)
	}
	s.write("short", string(first[:len(first)-20]))
	s.run("cache import short", exitFailed, "damaged")
}

func TestImportTakesNothingFromABadArchive(t *testing.T) {
	s := newImageShell(t)
	type entry struct {
		tar.Header
		content string
	}
	file := func(name, content string) entry {
		return entry{tar.Header{Name: name, Size: int64(len(content))}, content}
	}
	good, next, outside := file("blobs/"+digestOf("good"), "good"), "blobs/"+digestOf("next"), filepath.Join(t.TempDir(), "outside")
	index := func(name string, size int) entry {
		return file("imgbuild-cache.json", fmt.Sprintf(`{"version":1,"blobs":{%q:4,%q:%d}}`, digestOf("good"), strings.TrimPrefix(name, "blobs/"), size))
	}
	climbing := "blobs/" + strings.Repeat("../", 12) + outside
	for name, test := range map[string]struct {
		entries []entry
		want    string
	}{
		"other content":  {[]entry{index(next, 4), good, file(next, "nExt")}, "not the expected"},
		"other size":     {[]entry{index(next, 4), good, file(next, "next and more")}, "not a file that its index lists"},
		"cut short":      {[]entry{index(next, 4), good}, "1 of its files to come"},
		"twice":          {[]entry{index(next, 4), good, good}, "not a file that its index lists"},
		"climbing path":  {[]entry{index(climbing, 4), good, file(climbing, "next")}, "not a file that its index lists"},
		"absolute path":  {[]entry{index(outside, 4), good, file(outside, "next")}, "not a file that its index lists"},
		"symbolic link":  {[]entry{index(next, 0), good, {Header: tar.Header{Name: next, Typeflag: tar.TypeSymlink, Linkname: outside}}}, "not a file"},
		"hard link":      {[]entry{index(next, 0), good, {Header: tar.Header{Name: next, Typeflag: tar.TypeLink, Linkname: good.Name}}}, "not a file"},
		"pipe":           {[]entry{index(next, 0), good, {Header: tar.Header{Name: next, Typeflag: tar.TypeFifo}}}, "not a file"},
		"no index":       {[]entry{good}, "is no export"},
		"empty":          {nil, "is no export"},
		"a later format": {[]entry{file("imgbuild-cache.json", `{"version":2,"blobs":[]}`)}, "format version 2"},
	} {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for _, entry := range test.entries {
			s.check(archive.WriteHeader(&entry.Header))
			_, err := archive.Write([]byte(entry.content))
			s.check(err)
		}
		s.check(archive.Close())
		path := strings.ReplaceAll(name, " ", "-")
		s.write(path, data.String())
		s.run("cache import "+path, exitFailed, test.want)
		s.run("cache --json", exitDone, `"kinds": []`)
	}
	if _, err := os.Lstat(outside); err == nil {
		t.Error("a file was made outside the cache")
	}
	s.run("cache import absent", exitFailed, "cannot read absent")
	s.run("cache import .", exitFailed, "is no export")
}
