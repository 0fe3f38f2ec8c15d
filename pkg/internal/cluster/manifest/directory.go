package manifest

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/yamlfile"
)

// ReadDir returns the files below dir that hold objects, in the order of their paths. The
// notices name what it passed over. dir need not exist.
func ReadDir(dir string) (manifests []clusterspec.Manifest, notices problem.List, err error) {
	r := reader{seen: map[identity]string{}}
	names, notices, err := yamlfile.Find(dir)
	r.problems.Add(err)
	read := 0
	for _, name := range names {
		path := filepath.Join(dir, name)
		text, err := textfile.Read(path, clusterspec.MaxSize)
		read += len(text)
		if max(read, r.size) > clusterspec.MaxSize {
			r.problems.Add(problem.Problem{File: dir, Cause: fmt.Sprintf("the manifests are past the limit of %s", humanize.IBytes(clusterspec.MaxSize)),
				Remedy: "install the largest with kubectl or Helm instead"})
			break
		}
		r.problems.Add(err)
		if objects := r.parse(path, text); len(objects) > 0 {
			manifests = append(manifests, clusterspec.Manifest{File: name, Objects: objects})
		}
	}
	r.problems.Add(r.namespaces.problems())
	return manifests, append(notices, r.notices...), r.problems.Err()
}

var errEncrypted = problem.New("this is encrypted with SOPS, and the cluster would get the ciphertext",
	"keep it outside manifests/, and apply it with 'sops --decrypt FILE | kubectl apply -f -'")

// isEncrypted reports whether SOPS has encrypted a document. An operator in the cluster decrypts a SopsSecret.
func isEncrypted(document any) bool {
	fields, _ := document.(map[string]any)
	_, hasMetadata := fields["sops"].(map[string]any)
	return textOf(fields, "kind") != "SopsSecret" && (hasMetadata || hasCiphertext(document))
}

func hasCiphertext(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.HasPrefix(value, "ENC[AES256_GCM,")
	case []any:
		return slices.ContainsFunc(value, hasCiphertext)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), hasCiphertext)
	}
	return false
}
