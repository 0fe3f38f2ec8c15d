package container

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

// parseName completes a reference as containerd and the kubelet do: "nginx" is
// "docker.io/library/nginx:latest", and a digest displaces a tag.
func parseName(text string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(text)
	if err != nil {
		return nil, problem.Errorf("%q is not a container image name (%w)", text, err).WithRemedy("write it like registry.example.com/team/app:1.0")
	}
	return named, nil
}

// displacedTag returns the tag of a name that has a digest too.
func displacedTag(text string) string {
	named, _ := reference.ParseNormalizedNamed(text) // A wrong name has no tag.
	if tagged, ok := named.(reference.Tagged); ok && strings.Contains(text, "@") {
		return tagged.Tag()
	}
	return ""
}

// Aliases returns the other names by which a pod may ask for a locked image. containerd finds
// an image only by a name that it was given.
func Aliases(locked lock.Container) ([]string, error) {
	name, err := parseName(locked.Name)
	if err != nil {
		return nil, err
	}
	var aliases []string
	for _, suffix := range []string{":" + locked.Tag, "@" + locked.Digest, "@" + locked.Index} {
		if len(suffix) == 1 {
			continue
		}
		alias, err := parseName(name.Name() + suffix)
		if err != nil {
			return nil, err
		}
		if alias.String() != name.String() {
			aliases = append(aliases, alias.String())
		}
	}
	return aliases, nil
}

// WithoutSharedTag leaves a tag out that another of the images has too. It could name only one.
func WithoutSharedTag(locked lock.Container, all []lock.Container) lock.Container {
	tagOf := func(image lock.Container) string {
		if repository, _, byDigest := strings.Cut(image.Name, "@"); byDigest {
			return repository + ":" + image.Tag
		}
		return image.Name
	}
	if slices.ContainsFunc(all, func(other lock.Container) bool { return other != locked && tagOf(other) == tagOf(locked) }) {
		locked.Tag = ""
	}
	return locked
}

// FullName returns an image's name as containerd knows it, or says why the text is none.
func FullName(text string) (string, error) {
	name, err := parseName(text)
	if err != nil {
		return "", err
	}
	return name.String(), nil
}

// SourceOf spells an image's name in full, with the tag that it has beside a digest. A lock keeps both.
func SourceOf(locked lock.Container) string {
	if repository, digest, _ := strings.Cut(locked.Name, "@"); locked.Tag != "" {
		return repository + ":" + locked.Tag + "@" + digest
	}
	return locked.Name
}

// InFull returns the spelling that SourceOf gives for an image once it is locked.
func InFull(text string) (string, error) {
	name, err := FullName(text)
	return SourceOf(lock.Container{Name: name, Tag: displacedTag(text)}), err
}

// SameName holds for two spellings of one image name.
func SameName(a, b string) bool {
	first, firstErr := parseName(a)
	second, secondErr := parseName(b)
	return firstErr == nil && secondErr == nil && first.String() == second.String()
}

// archiveName is a readable file name that no other image name maps to.
func archiveName(name string) string {
	readable := strings.NewReplacer(":", "-", "@", "-").Replace(path.Base(name))
	unique := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.64s-%x.tar", readable, unique[:6])
}

// Key changes whenever the archive that Assemble writes would. It covers what the files
// hold, and not where they are.
func (s Spec) Key(store *cache.Cache) (key cache.Key, err error) {
	s.Layers = slices.Clone(s.Layers)
	for layer, files := range s.Layers {
		s.Layers[layer] = slices.Clone(files)
		for index, file := range files {
			if file.Link != "" {
				continue
			}
			if s.Layers[layer][index].Source, err = store.Digest(file.Source); err != nil {
				return "", err
			}
		}
	}
	return cache.KeyOf(s), nil
}
