// Package baseimage is the one image that all machines of a lab or a pool boot. Each gets its own config from outside.
package baseimage

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/vm"
)

// Image is a base image with its embedded config.
type Image struct {
	vm.Image
	Info     image.Info
	embedded []byte
}

// Open reads an image, which must have one of these formats. It does not set the ID.
func Open(path string, formats ...string) (Image, error) {
	info, embedded, err := image.Read(path)
	if err != nil {
		return Image{}, err
	}
	node, _, nodeErr := personalize.NodeConfig(embedded)
	absolute, pathErr := filepath.Abs(path)
	switch {
	case nodeErr != nil || pathErr != nil:
		err = errors.Join(nodeErr, pathErr)
	case info.Foreign() || info.Erased:
		err = problem.Errorf("%s is not as 'imgbuild build' wrote it", path).WithRemedy("name an image that has never booted")
	case !slices.Contains(formats, info.Format):
		err = problem.Errorf("%s has the format %s, and this provider boots %s", path, info.Format, strings.Join(formats, " or ")).
			WithRemedy("build it with --format=%s", formats[0])
	case node.Network.Address != "":
		err = problem.Errorf("%s has the static address %s, which several machines cannot share", path, node.Network.Address).
			WithRemedy("build it without one")
	}
	return Image{vm.Image{Path: absolute, Format: info.Format, Arch: info.Image.Arch}, info, embedded}, err
}

// Identify sets the ID from the content.
func (s *Image) Identify(ctx context.Context) error {
	// With the digest of an image, a short secret in it can be guessed, so that stays out of the cache.
	if secret, err := personalize.MayHoldSecret(s.embedded); len(s.embedded) > 0 && (secret || err != nil) {
		digest, err := filesum.OfFile(ctx, s.Path)
		s.ID = fmt.Sprintf("%.12s", digest)
		return err
	}
	store, err := cache.Open()
	if err != nil {
		return err
	}
	defer store.Close()
	digest, err := store.Digest(s.Path)
	s.ID = fmt.Sprintf("%.12s", digest)
	return err
}

// Overlay returns the config that one machine gets on top of the embedded one.
func (s *Image) Overlay(site *personalize.Site) ([]byte, error) {
	result, err := site.Render(personalize.Target{Role: s.Info.Image.Role, Format: s.Info.Format, Embedded: s.embedded, Outside: true})
	if err != nil {
		return nil, err
	}
	return result.Ignition, result.CheckImage(s.Info)
}
