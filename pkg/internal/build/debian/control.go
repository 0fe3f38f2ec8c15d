package debian

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/blakesmith/ar"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

// Source is the source package of a package. A part that is the package's own is empty.
type Source struct{ Name, Version string }

// SourcesOf returns the source packages by each package's SHA-256. It does without dpkg-deb, which takes
// several processes for each.
func (b *Builder) SourcesOf(ctx context.Context, packages []lock.Package) (map[string]Source, error) {
	const file = "sources.json"
	dir, err := b.Cache.Entry(ctx, "sources", cache.KeyOf(packages), func(dir string) error {
		debs, err := b.debs(ctx, packages)
		if err != nil {
			return err
		}
		found := map[string]Source{}
		for _, pkg := range packages {
			if found[pkg.SHA256], err = readSource(debs[debName(pkg)]); err != nil {
				return fmt.Errorf("cannot read the control file of %s %s: %w", pkg.Name, pkg.Version, err)
			}
		}
		return jsonfile.Write(path.Join(dir, file), found, 0o644)
	})
	if err != nil {
		return nil, err
	}
	return loadJSON[map[string]Source](dir, file)
}

func readSource(deb string) (Source, error) {
	file, err := os.Open(deb)
	if err != nil {
		return Source{}, err
	}
	defer file.Close()
	control, err := openControl(file)
	if err != nil {
		return Source{}, err
	}
	lines := bufio.NewScanner(control)
	for lines.Buffer(nil, 1<<20); lines.Scan(); {
		if source, ok := strings.CutPrefix(lines.Text(), "Source:"); ok {
			name, version, _ := strings.Cut(strings.TrimSpace(source), " ")
			return Source{name, strings.Trim(version, "()")}, nil
		}
	}
	return Source{}, lines.Err()
}

func openControl(deb io.Reader) (io.Reader, error) {
	members := ar.NewReader(deb)
	member, err := members.Next()
	for err == nil && !strings.HasPrefix(member.Name, "control.tar") {
		member, err = members.Next()
	}
	if err != nil {
		return nil, err
	}
	var plain io.Reader = bufio.NewReader(members)
	switch path.Ext(strings.TrimSuffix(member.Name, "/")) {
	case ".xz":
		plain, err = xz.NewReader(plain)
	case ".gz":
		plain, err = gzip.NewReader(plain)
	case ".zst":
		plain, err = zstd.NewReader(plain, zstd.WithDecoderConcurrency(1))
	}
	if err != nil {
		return nil, err
	}
	for files := tar.NewReader(plain); ; {
		if file, err := files.Next(); err != nil || path.Clean(file.Name) == "control" {
			return files, err
		}
	}
}
