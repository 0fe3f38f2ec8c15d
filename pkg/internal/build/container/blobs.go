package container

import (
	"context"
	"errors"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

// Blobs returns the SHA-256 of each part of a locked image, or nil if the cache lacks one.
func Blobs(ctx context.Context, c *cache.Cache, locked lock.Container) (digests []string, err error) {
	digest, err := v1.NewHash(locked.Digest)
	if err != nil {
		return nil, problem.Errorf("the lock has no valid digest for %s", locked.Name).WithRemedy("run 'imgbuild lock --update'")
	}
	parts, err := cachedImage(ctx, c, digest)
	if errors.Is(err, errNotCached) {
		return nil, nil
	}
	for _, part := range parts {
		digests = append(digests, part.Digest.Hex)
	}
	return digests, err
}
