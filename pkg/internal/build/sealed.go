package build

import (
	"context"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/media"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/image/sealingkey"
)

// prepareSealing reads the key of a sealed request, and refuses what cannot be sealed.
func (r *Request) prepareSealing(bp *blueprint.Blueprint, site *personalize.Site) (err error) {
	switch {
	case !r.Sealed && r.Site.SealingKey != "":
		return problem.Problem{Field: "--sealing-key", Cause: "it is for a sealed image", Remedy: "add --sealed"}
	case !r.Sealed:
		return nil
	case isRPM(bp):
		return problem.Problem{Field: "--sealed", Cause: bp.Distro + " cannot be sealed", Remedy: "use debian-13"}
	}
	for _, format := range r.Formats {
		if !slices.Contains(media.SealedFormats, format) {
			return problem.Problem{Field: "--sealed", Cause: "the format " + format + " describes a machine without a TPM",
				Remedy: "use " + strings.Join(media.SealedFormats, ", ")}
		}
	}
	r.sealingKey, err = site.SealingKey()
	return err
}

func (r Request) sealingKeyID() string {
	if r.sealingKey == nil {
		return ""
	}
	return r.sealingKey.ID()
}

// deliverSealed signs a blank medium, and delivers that.
func (s *session) deliverSealed(ctx context.Context, built *Image, d delivery, maker media.Maker, key *sealingkey.Key, pinned lock.Lock) error {
	builder := debian.Builder{Cache: s.cache, Progress: s.progress, Archive: s.archive, Lock: pinned}
	tools, err := builder.SigningTools(ctx)
	if err != nil {
		return err
	}
	scratch, remove, err := s.cache.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	if d.blank, err = maker.Seal(ctx, built.Format, key, tools, scratch); err != nil {
		return err
	}
	if built.Format != image.OSTree {
		s.progress.Notice("a firmware with its factory Secure Boot keys refuses this image: put it in setup mode first, as the image's SECURE-BOOT.txt says")
	}
	return s.deliver(ctx, built, d)
}
