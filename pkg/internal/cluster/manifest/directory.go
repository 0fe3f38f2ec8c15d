package manifest

import (
	"fmt"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/yamlfile"
)

// Set is the objects of one cluster directory.
type Set struct {
	reader
	manifests []clusterspec.Manifest
	// chartNamespaces has the namespace of each chart, by its index in manifests.
	chartNamespaces map[int]string
	// read is the size of all text so far.
	read int
}

// NewSet returns an empty one.
func NewSet() *Set {
	return &Set{reader: reader{seen: map[identity]string{}}, chartNamespaces: map[int]string{}}
}

// AddDir adds the files below dir in the order of their paths, and what its kustomizations render to. dir need not exist.
func (s *Set) AddDir(dir string) {
	names, notices, err := yamlfile.Find(dir)
	s.problems.Add(err)
	kustomizations := findKustomizations(dir, names)
	for _, notice := range notices {
		if name, _ := filepath.Rel(dir, notice.File); !kustomizations.covers(name) {
			s.notices.Add(notice)
		}
	}
	rendered, err := kustomizations.render(dir, names)
	s.problems.Add(err)
	for _, name := range names {
		path := filepath.Join(dir, name)
		text, isRendered := rendered[name]
		if !isRendered && kustomizations.covers(name) {
			continue
		}
		if !isRendered {
			text, err = textfile.Read(path, clusterspec.MaxSize)
			s.problems.Add(err)
		}
		if !s.hasRoomFor(text, dir) {
			return
		}
		s.place = nil
		if isRendered {
			// The lines of the output are nowhere that the user could look.
			s.place = func(_ string, _ int, err error) problem.Problem { return problem.At(path, 0, "", err) }
		}
		if objects := s.parse(path, text); len(objects) > 0 {
			s.manifests = append(s.manifests, clusterspec.Manifest{File: name, Objects: objects})
		}
	}
}

// AddSharedDir is AddDir for the folder that several sites share.
func (s *Set) AddSharedDir(dir string) {
	first := len(s.manifests)
	s.AddDir(dir)
	for i := first; i < len(s.manifests); i++ {
		s.manifests[i].IsShared = true
	}
}

func (s *Set) hasRoomFor(text []byte, where string) bool {
	s.read += len(text)
	if max(s.read, s.size) <= clusterspec.MaxSize {
		return true
	}
	s.problems.Add(problem.Problem{File: where, Cause: fmt.Sprintf("the manifests and charts are past the limit of %s", humanize.IBytes(clusterspec.MaxSize)),
		Remedy: "install the largest with kubectl or Helm instead"})
	return false
}

// Manifests returns all that was added. The notices name what was passed over.
func (s *Set) Manifests() (manifests []clusterspec.Manifest, notices problem.List, err error) {
	s.addChartNamespaces()
	s.problems.Add(s.namespaces.problems())
	return s.manifests, s.notices, s.problems.Err()
}
