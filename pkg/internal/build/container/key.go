package container

import (
	"slices"

	"imgbuild/pkg/internal/cache"
)

// Key changes whenever the archive that Assemble writes would. It covers what the files
// hold, and not where they are.
func (s Spec) Key(store *cache.Cache) (key cache.Key, err error) {
	s.Base, s.Files = slices.Clone(s.Base), slices.Clone(s.Files)
	for _, files := range s.layers() {
		for index := range files {
			if files[index].Source, err = store.Digest(files[index].Source); err != nil {
				return "", err
			}
		}
	}
	return cache.KeyOf(s), nil
}
