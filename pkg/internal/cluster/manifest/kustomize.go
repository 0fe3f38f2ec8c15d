package manifest

import (
	"bytes"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/yamlfile"
)

// kustomizations are the paths of those files below manifests/. All else in their folders is their input.
type kustomizations []string

// remoteInput matches what kustomize would download.
var remoteInput = regexp.MustCompile(`(?im)^[ \t]*(?:resources|bases|components):.*(://|git@|github\.com[/:])|^[ \t]*-[ \t]+(?:path:[ \t]*)?["']?(?:git::)?(\w+://|git@|github\.com[/:])`)

func findKustomizations(dir string, names []string) (found kustomizations) {
	for _, name := range names {
		if !isKustomization(name) {
			continue
		}
		text, _ := textfile.Read(filepath.Join(dir, name), clusterspec.MaxSize) // render reports it.
		var head metav1.TypeMeta
		// Flux has an object of the API whose file often has this name.
		if yaml.Unmarshal(text, &head) != nil || head.APIVersion == "" || strings.HasPrefix(head.APIVersion, "kustomize.config.k8s.io/") {
			found = append(found, name)
		}
	}
	return found
}

func isKustomization(file string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(file))
}

func (k kustomizations) covers(name string) bool {
	return slices.ContainsFunc(k, func(file string) bool {
		return filepath.Dir(file) == "." || strings.HasPrefix(name, filepath.Dir(file)+"/")
	})
}

// render returns the output of each kustomization that is neither an input of another, nor below another.
func (k kustomizations) render(dir string, names []string) (map[string][]byte, error) {
	// kustomize itself gives no line for a mistake in YAML, and may quote a Secret.
	var problems problem.List
	for _, name := range names {
		if k.covers(name) {
			text, err := textfile.Read(filepath.Join(dir, name), clusterspec.MaxSize)
			if err == nil {
				_, err = yamlfile.Parse(filepath.Join(dir, name), text, clusterspec.MaxSize)
			}
			problems.Add(err)
		}
	}
	if len(problems) > 0 {
		return nil, problems.Err()
	}
	outputs, failures, inputs := map[string][]byte{}, map[string]error{}, map[string]bool{}
	realPath := func(file string) string {
		path, _ := filepath.Abs(filepath.Join(dir, filepath.Dir(file)))
		path, _ = filepath.EvalSymlinks(path) // It has just been read.
		return path
	}
	for i, file := range k {
		if slices.Delete(slices.Clone(k), i, i+1).covers(file) {
			continue
		}
		disk := &watchedDisk{FileSystem: filesys.MakeFsOnDisk()}
		outputs[file], failures[file] = disk.build(filepath.Join(dir, file))
		for _, read := range disk.read {
			folder := filepath.Dir(read.path)
			inputs[folder] = inputs[folder] || folder != realPath(file)
		}
	}
	for _, file := range k {
		if inputs[realPath(file)] {
			delete(outputs, file)
		} else {
			problems.Add(failures[file])
		}
	}
	return outputs, problems.Err()
}

// watchedDisk notes which kustomizations are read, and refuses one that would download what nothing pins.
type watchedDisk struct {
	filesys.FileSystem
	read    []readFile
	refusal error
}

type readFile struct {
	path string
	text []byte
}

func (d *watchedDisk) ReadFile(path string) ([]byte, error) {
	text, err := d.FileSystem.ReadFile(path)
	if err != nil || !isKustomization(path) {
		return text, err
	}
	d.read = append(d.read, readFile{path, text})
	if at := remoteInput.FindIndex(text); at != nil {
		d.refusal = problem.Problem{File: path, Line: 1 + bytes.Count(text[:at[0]], []byte("\n")),
			Cause: "this input is a download, which may be another tomorrow", Remedy: "save it in the cluster directory, and give its path"}
		return nil, d.refusal
	}
	return text, nil
}

func (d *watchedDisk) build(file string) (output []byte, err error) {
	// kustomize panics on some names, such as one with a comma.
	defer func() {
		if recover() != nil {
			err = problem.Problem{File: file, Cause: "kustomize cannot work with one of its values", Remedy: "check namespace, namePrefix and nameSuffix"}
		}
	}()
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(d, filepath.Dir(file))
	if d.refusal != nil {
		return nil, d.refusal
	}
	if err != nil {
		return nil, d.explain(file, err)
	}
	return resources.AsYaml()
}
