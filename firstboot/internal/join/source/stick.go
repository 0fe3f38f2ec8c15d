package source

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"imgbuild/firstboot/internal/identity/state"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/text/problem"
)

const (
	// maxSniffed is how many files of a folder are opened to look at their content.
	maxSniffed = 200
	// maxCredentials is how many credentials are taken from a folder.
	maxCredentials = 8
)

var (
	// usualName is the name of a file which is surely meant as a credential, so that its faults
	// are worth showing.
	usualName = regexp.MustCompile(`(?i)^(.*kubeconfig|bootstrap([-_.](kubelet|token))?|kubelet|(kubeadm[-_])?join([-_](command|token))?|token)` +
		`(\.(conf|config|cfg|ya?ml|json|sh))?(\.txt)*$`)
	profileName = regexp.MustCompile(`(?i)^node\.toml(\.txt)*$`)

	errNothingFound = problem.New("it holds no credential", "put a kubeconfig or a join command in its top folder or in imgbuild/")
)

// finding is an offer or a fault in a file of a volume.
type finding struct {
	path  string
	offer *Offer
	fault error
	// untrusted says that a sealed node refuses the whole volume.
	untrusted bool
}

// searchVolume looks in imgbuild/ and in the top folder. With quiet set, an empty volume
// is no fault. Neither is a stick that only brings edits or asks for reports.
func searchVolume(dir string, quiet bool) ([]finding, error) {
	// A link on the volume cannot lead out of this.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read it: %w", err)
	}
	defer root.Close()
	findings, err := search(root.FS())
	if err != nil {
		return nil, problem.Errorf("cannot read it (%w)", err).WithRemedy("check it on another machine")
	}
	if len(findings) == 0 && !quiet && !hasMarker(root.FS()) {
		findings = []finding{{fault: errNothingFound}}
	}
	return findings, nil
}

// listFiles returns the files in imgbuild/, and those in the top folder.
func listFiles(volume fs.FS) ([][]string, error) {
	top, err := fs.ReadDir(volume, ".")
	if err != nil {
		return nil, err
	}
	files := [][]string{nil, visibleFiles(".", top)}
	if i := slices.IndexFunc(top, func(entry fs.DirEntry) bool { return entry.IsDir() && strings.EqualFold(entry.Name(), "imgbuild") }); i >= 0 {
		inner, err := fs.ReadDir(volume, top[i].Name())
		if err != nil {
			return nil, err
		}
		files[0] = visibleFiles(top[i].Name(), inner)
	}
	return files, nil
}

func search(volume fs.FS) ([]finding, error) {
	files, err := listFiles(volume)
	if err != nil {
		return nil, err
	}
	var profile *state.Profile
	var profilePath string
	if names := matching(slices.Concat(files...), profileName); len(names) > 0 {
		profilePath = names[0]
		// A name and taints take effect only once, so nothing joins with a faulty file.
		if profile, err = readProfile(volume, profilePath); err != nil {
			return []finding{{path: profilePath, fault: err}}, nil //nolint:nilerr // the volume was read; the fault is the file's
		}
	}
	var findings []finding
	for _, name := range slices.Concat(credentialFiles(volume, files[0]), credentialFiles(volume, files[1])) {
		f := finding{path: name}
		if credential, err := readCredential(volume, name); err != nil {
			f.fault = err
		} else {
			f.offer = &Offer{Kind: Volume, Credential: credential, Profile: profile}
		}
		findings = append(findings, f)
	}
	if len(findings) == 0 && profile != nil {
		findings = []finding{{path: profilePath, offer: &Offer{Kind: Volume, Profile: profile}}}
	}
	return findings, nil
}

func visibleFiles(dir string, entries []fs.DirEntry) []string {
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() && !detect.IsIgnored(entry.Name()) {
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	return names
}

func matching(names []string, pattern *regexp.Regexp) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !pattern.MatchString(path.Base(name)) })
}

// credentialFiles returns the files with a usual name, and those that look like a
// credential under any other, such as one that ISO 9660 has cut short.
func credentialFiles(volume fs.FS, names []string) []string {
	found := matching(names, usualName)
	for _, name := range names[:min(len(names), maxSniffed)] {
		if info, err := fs.Stat(volume, name); err != nil || info.Size() > detect.MaxSize || slices.Contains(found, name) {
			continue
		}
		if data, err := detect.ReadFile(volume, name); err == nil && detect.IsCredential(data) {
			found = append(found, name)
		}
	}
	return found[:min(len(found), maxCredentials)]
}

func readCredential(volume fs.FS, name string) (*joinfile.Credential, error) {
	data, err := detect.ReadFile(volume, name)
	if err != nil {
		return nil, err
	}
	beside, err := fs.Sub(volume, path.Dir(name))
	if err != nil {
		return nil, err
	}
	return parseCredential(data, beside)
}
