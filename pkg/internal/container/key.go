package container

import (
	"embed"
	"slices"

	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/recipe"
)

//go:embed assemble.go archive.go name.go resolve.go
var sources embed.FS

// Recipe changes when the archives of the same images would.
func Recipe() string { return recipe.Digest(sources, ".") }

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
	return cache.KeyOf(struct {
		Recipe string
		Spec   Spec
	}{Recipe(), s}), nil
}
