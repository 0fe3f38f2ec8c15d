package site

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/ignition"
	"imgbuild/pkg/internal/machine"
)

// Shared is an image that many machines boot, each with a config of its own laid over it.
type Shared struct {
	machine.Image
	Info     embedarea.Info
	embedded []byte
}

// OpenShared reads an image, which must have one of these formats. It does not set the ID.
func OpenShared(path string, formats ...string) (Shared, error) {
	info, embedded, err := embedarea.Read(path)
	if err != nil {
		return Shared{}, err
	}
	node, _, nodeErr := NodeConfig(embedded)
	absolute, pathErr := filepath.Abs(path)
	switch {
	case nodeErr != nil || pathErr != nil:
		err = errors.Join(nodeErr, pathErr)
	case info.Foreign() || info.Erased:
		err = fmt.Errorf("%s is not as 'imgbuild build' wrote it: name an image that has never booted", path)
	case !slices.Contains(formats, info.Format):
		err = fmt.Errorf("%s has the format %s, and this provider boots %s: build it with --format=%s", path, info.Format, strings.Join(formats, " or "), formats[0])
	case node.Network.Address != "":
		err = fmt.Errorf("%s has the static address %s, which several machines cannot share: build it without one", path, node.Network.Address)
	}
	return Shared{machine.Image{Path: absolute, Format: info.Format}, info, embedded}, err
}

// Identify sets the ID from the content.
func (s *Shared) Identify() error {
	store, err := cache.Open()
	if err != nil {
		return err
	}
	defer store.Close()
	digest, err := store.Digest(s.Path)
	s.ID = fmt.Sprintf("%.12s", digest)
	return err
}

// LoadFor is Load for a finished image.
func LoadFor(info embedarea.Info, opts Options) (*Site, error) {
	if info.Foreign() && info.Format == embedarea.ISO {
		opts.Base = ignition.CoreOS
	}
	return Load(opts)
}

// RenderFor returns the config to embed in a finished image, in place of the one that it has.
func (s *Site) RenderFor(info embedarea.Info, embedded []byte) (Result, error) {
	if info.Foreign() {
		return s.renderCoreOS(embedded)
	}
	result, err := s.Render(Target{Role: info.Image.Role, Live: embedarea.IsLive(info.Format), Embedded: embedded})
	if err != nil {
		return result, err
	}
	return result, errors.Join(result.Check(info.Units, info.Users, info.Groups), result.CheckPaths(info.Paths))
}

// RenderOver returns the config to lay over a shared image.
func (s *Site) RenderOver(image Shared) ([]byte, error) {
	result, err := s.Render(Target{Role: image.Info.Image.Role, Embedded: image.embedded, Outside: true})
	if err != nil {
		return nil, err
	}
	return result.Ignition, errors.Join(result.Check(image.Info.Units, image.Info.Users, image.Info.Groups), result.CheckPaths(image.Info.Paths))
}
