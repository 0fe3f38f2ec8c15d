package build

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

const (
	// Every config of a build has a node config, by which it is known as an output.
	nodeFile    = `"storage":{"files":[{"path":"` + nodeconfig.ConfigPath + `","contents":{"source":"data:;base64,eyJ2ZXJzaW9uIjoxfQ=="}}]}`
	oneConfig   = `{"ignition":{"version":"3.5.0"},` + nodeFile + `}`
	otherConfig = `{"ignition":{"version":"3.4.0"},` + nodeFile + `}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lastStage delivers a small blank medium.
type lastStage struct {
	*testing.T
	session *session
	image   Image
	blank   string
	info    image.Info
}

func newLastStage(t *testing.T, format string) lastStage {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	s, err := newSession(&blueprint.Blueprint{}, progress.New(io.Discard))
	must(t, err)
	t.Cleanup(func() { _ = s.cache.Close() })
	stage := lastStage{T: t, session: s, blank: t.TempDir(),
		image: Request{Source: Source{Role: nodeconfig.Worker, Arch: "amd64"}, Output: t.TempDir()}.plan(format, true),
		info:  image.Info{Commit: "c0ffee", Image: nodeconfig.Image{Role: nodeconfig.Worker, Name: "worker", Release: "1"}}}
	files, err := image.ISOFiles(stage.info)
	must(t, err)
	files["/a\\b\nc"] = []byte("sha256sum escapes this name")
	for name, content := range files {
		must(t, errors.Join(os.MkdirAll(filepath.Dir(stage.blank+name), 0o755), os.WriteFile(stage.blank+name, content, 0o644)))
	}
	if format == image.ISO {
		testneed.Programs(t, "xorriso")
		tree := stage.blank
		stage.blank = filepath.Join(t.TempDir(), "blank")
		must(t, exec.Command("xorriso", "-as", "mkisofs", "-R", "-o", stage.blank, tree).Run())
	}
	return stage
}

func (s lastStage) try(config string) (Image, error) {
	err := s.session.deliver(s.Context(), &s.image, delivery{blank: s.blank, info: s.info, ignition: []byte(config)})
	return s.image, err
}

func (s lastStage) deliver(why, config string, wantUnchanged bool) {
	s.Helper()
	built, err := s.try(config)
	must(s.T, err)
	if built.Unchanged != wantUnchanged {
		s.Errorf("%s: unchanged is %v", why, built.Unchanged)
	}
	s.verify()
	if _, embedded, err := image.Read(built.Path); err != nil || string(embedded) != config {
		s.Errorf("%s: the image holds %s (%v)", why, embedded, err)
	}
}

func (s lastStage) verify() {
	s.Helper()
	check := exec.Command("sha256sum", "--check", "--strict", s.image.Checksums)
	check.Dir = filepath.Dir(s.image.Path)
	said, err := check.CombinedOutput()
	if err != nil || strings.Count(string(said), filepath.Base(s.image.Path)) < 2 || !strings.Contains(string(said), ".spdx.json: OK") {
		s.Errorf("sha256sum: %v\n%s", err, said)
	}
	if info, err := os.Stat(s.image.Checksums); err != nil || info.Mode() != 0o600 {
		s.Errorf("the digest of a secret is not private: %v", err)
	}
}

// overwrite changes one byte, and with keepTime hides that as rsync or a backup would.
func overwrite(path string, keepTime bool) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{'!'}, 3)
	if err = errors.Join(err, file.Close()); err != nil || !keepTime {
		return err
	}
	return os.Chtimes(path, info.ModTime(), info.ModTime())
}

func TestOnlyAnUntouchedOutputIsLeftAlone(t *testing.T) {
	for format, inside := range map[string]string{image.ISO: "", image.OSTree: "/coreos/igninfo.json"} {
		t.Run(format, func(t *testing.T) {
			s := newLastStage(t, format)
			s.deliver("first", oneConfig, false)
			s.deliver("again", oneConfig, true)
			s.deliver("another config", otherConfig, false)
			file := s.image.Path + inside
			for why, alter := range map[string]func() error{
				"written":           func() error { return overwrite(file, false) },
				"written, old time": func() error { return overwrite(file, true) },
				"made public":       func() error { return os.Chmod(file, 0o666) },
				"removed":           func() error { return os.Remove(file) },
				"SBOM edited":       func() error { return overwrite(s.image.SBOM, false) },
				"checksums removed": func() error { return os.Remove(s.image.Checksums) },
				"another system":    func() error { s.info.Commit += "0"; return nil },
			} {
				s.deliver("before "+why, otherConfig, true)
				must(t, alter())
				s.deliver(why, otherConfig, false)
			}
			must(t, filepath.WalkDir(s.session.cache.Dir(), func(path string, _ fs.DirEntry, err error) error {
				sums, _ := os.ReadFile(s.image.Checksums)
				if data, _ := os.ReadFile(path); bytes.Contains(data, sums[:64]) || bytes.Contains(data, []byte("ignition")) {
					t.Errorf("%s tells of the config", path)
				}
				return err
			}))
		})
	}
}

func TestTheRepositoryHoldsNoConfig(t *testing.T) {
	s := newLastStage(t, image.OSTree)
	s.deliver("first", oneConfig, false)
	must(t, filepath.WalkDir(s.image.Path, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); string(data) == oneConfig {
			t.Errorf("whoever serves the repository also serves %s", path)
		}
		return err
	}))
}

func TestBuildsIntoOneFolderLeaveChecksumsThatFit(t *testing.T) {
	s := newLastStage(t, image.ISO)
	for range 5 {
		var builds errgroup.Group
		for _, config := range []string{oneConfig, otherConfig} {
			builds.Go(func() error { _, err := s.try(config); return err })
		}
		must(t, builds.Wait())
		s.verify()
	}
}

func TestPersonalisingInPlaceRenewsTheChecksums(t *testing.T) {
	s := newLastStage(t, image.ISO)
	s.deliver("first", oneConfig, false)
	info, _, err := image.Read(s.image.Path)
	must(t, err)
	must(t, image.Personalize(t.Context(), s.image.Path, s.image.Path, []byte(otherConfig), 0o600))
	must(t, WriteCompanions(t.Context(), s.image.Path, info, true))
	s.verify()
	s.deliver("personalised by hand", otherConfig, false)
}

func TestACompressedCopyGoesWithItsImage(t *testing.T) {
	s := newLastStage(t, image.ISO)
	copied := s.image.Path + compressedSuffix
	s.image.Compressed = copied
	s.deliver("with a copy", oneConfig, false)
	s.image.Compressed = ""
	s.deliver("without one", otherConfig, false)
	if _, err := os.Stat(copied); err == nil {
		t.Error("the copy with the old config is still there")
	}
	must(t, os.WriteFile(copied, []byte("the user's own"), 0o644))
	s.deliver("beside the user's file", oneConfig, false)
	_, err := os.Stat(copied)
	must(t, err)
}

func TestARebuildNeedsNoForceUntilTheOutputIsUsed(t *testing.T) {
	for format, use := range map[string]func(image string) error{
		image.ISO:    func(image string) error { return os.WriteFile(image, []byte("the user's own"), 0o644) },
		image.OSTree: func(image string) error { return os.WriteFile(image+"/notes", []byte("the user's own"), 0o644) },
	} {
		t.Run(format, func(t *testing.T) {
			s := newLastStage(t, format)
			request := Request{Source: Source{Role: nodeconfig.Worker, Arch: "amd64"}, Output: filepath.Dir(s.image.Path)}
			build := func(config string) error {
				outputs := request.outputs(format, nodeconfig.Config{})
				return s.session.deliver(t.Context(), &s.image, delivery{blank: s.blank, info: s.info, ignition: []byte(config), outputs: outputs})
			}
			must(t, build(oneConfig))
			must(t, build(otherConfig))
			must(t, use(s.image.Path))
			if err := build(oneConfig); err == nil || !strings.Contains(err.Error(), "--force") {
				t.Errorf("got %v", err)
			}
			request.Force = true
			must(t, build(oneConfig))
			s.verify()
		})
	}
}

func inCluster(pin string) nodeconfig.Config {
	return nodeconfig.Config{Version: nodeconfig.Version, Join: nodeconfig.Join{CAPins: []string{pin}}}
}

func wantRefusal(t *testing.T, outputs []output.Output, phrase string) {
	t.Helper()
	if err := output.PrepareAll(outputs...); err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want %q", err, phrase)
	}
}

// An image of an RPM base and a compressed disk cannot describe themselves.
func TestAnOpaqueImageIsKnownByItsChecksums(t *testing.T) {
	shop, other := inCluster("sha256:5"), inCluster("sha256:6")
	request := Request{Source: Source{Role: nodeconfig.Worker, Arch: "amd64"}, Output: t.TempDir(), Compress: true, cluster: shop.Join.CAPins}
	built := request.plan(image.Raw, true)
	must(t, os.WriteFile(built.Path, []byte("as osbuild made it"), 0o644))
	must(t, writeRecords(t.Context(), built, "", sbom.Contents{}))
	lastStage{T: t, image: built}.verify()
	must(t, output.PrepareAll(request.outputs(image.Raw, shop)...))
	wantRefusal(t, request.outputs(image.Raw, other), "raw image of another cluster")
	must(t, overwrite(built.Path, true))
	wantRefusal(t, request.outputs(image.Raw, shop), "has booted or was changed")

	// A build without --compress would remove the copy, which is all that is left.
	must(t, os.Remove(built.Path))
	request.Compress = false
	must(t, output.PrepareAll(request.outputs(image.Raw, shop)...))
	wantRefusal(t, request.outputs(image.Raw, other), "compressed disk of another cluster")
}

func TestAManifestBelongsToTheClusterOfItsConfig(t *testing.T) {
	shop, other := inCluster("sha256:5"), inCluster("sha256:6")
	node, err := json.Marshal(shop)
	must(t, err)
	encode := base64.StdEncoding.EncodeToString
	config := fmt.Appendf(nil, `{"ignition":{"version":"3.5.0"},"storage":{"files":[{"path":%q,"contents":{"source":"data:;base64,%s"}}]}}`,
		nodeconfig.ConfigPath, encode(node))
	manifest := fmt.Appendf(nil, `{"version":"2","pipelines":[],"sources":{"org.osbuild.inline":{"items":{"sha256:1":{"data":%q}}}}}`,
		encode(config))
	request := Request{Source: Source{Role: nodeconfig.Worker, Arch: "amd64"}, Output: t.TempDir(), ManifestOnly: true}
	must(t, os.WriteFile(request.path(image.Raw)+manifestSuffix, manifest, 0o600))
	must(t, output.PrepareAll(request.outputs(image.Raw, shop)...))
	wantRefusal(t, request.outputs(image.Raw, other), "manifest of another cluster")
}
