package source

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/text/problem"
)

// errUnsigned is the fault of a volume that has settings for a sealed node, and no signature.
var errUnsigned = problem.New("this node is sealed, and the stick is not signed", sealing.StickRemedy)

// withTrusted has read look at the files of a volume that the node may believe. On a sealed node those are copies
// of the signed ones, since a stick could give other bytes at a second reading. fault says why there are none.
func (o Options) withTrusted(dir string, read func(dir string) error) (fault, err error) {
	sealed, err := sealing.Load(o.Root)
	if err != nil {
		return nil, err
	}
	if sealed == nil {
		return nil, read(dir)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	files, err := listFiles(root.FS())
	if err != nil {
		return nil, err
	}
	copies, err := os.MkdirTemp(filepath.Join(o.Root, filepath.Dir(mountPoint)), "signed-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(copies)
	if fault := copySigned(root.FS(), slices.Concat(files...), sealed.Trust, copies); fault != nil {
		return fault, nil
	}
	return nil, read(copies)
}

// copySigned fails if a file that the node would take has been changed, or added.
func copySigned(volume fs.FS, names []string, trust sealing.Trust, to string) error {
	settings := slices.Concat(matching(names, profileName), matching(names, usualName))
	i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(path.Base(name), sealing.StickSignatureFile) })
	switch {
	case i < 0 && len(settings) == 0 && !hasMarker(volume):
		return nil
	case i < 0:
		return errUnsigned
	}
	text, _ := detect.ReadFile(volume, names[i]) // What cannot be read is no signature.
	signed, err := trust.OpenStick(text, time.Now())
	if err != nil {
		return err
	}
	folder := path.Dir(names[i])
	for _, name := range settings {
		if path.Dir(name) == folder && signed.Files[strings.ToLower(path.Base(name))] == "" {
			return problem.Errorf("%s has been added since the stick was signed", name).WithRemedy(sealing.StickRemedy)
		}
	}
	for lower, digest := range signed.Files {
		var data []byte
		name := path.Join(folder, lower)
		if i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) }); i >= 0 {
			name = names[i]
			data, _ = detect.ReadFile(volume, name) // The digest tells.
		}
		if fmt.Sprintf("%x", sha256.Sum256(data)) != digest {
			return problem.Errorf("%s has been changed or removed since the stick was signed", name).WithRemedy(sealing.StickRemedy)
		}
		if err := os.WriteFile(filepath.Join(to, path.Base(name)), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
