package clusterspec

import (
	"encoding/json"
	"iter"
	"path"
	"strings"
)

// Manifest is one file of manifests/, or what a kustomization or a chart renders to.
type Manifest struct {
	// File is the path below manifests/, or the name of the chart.
	File    string `json:"file"`
	IsChart bool   `json:"isChart,omitempty"`
	// IsShared says that it is from the folder that several sites share.
	IsShared bool `json:"isShared,omitempty"`
	// Objects each have an apiVersion, a kind and a name. Lists are flattened.
	Objects []json.RawMessage `json:"objects"`
}

// Origin says where the objects come from, for people.
func (m Manifest) Origin() string {
	if m.IsChart {
		return "chart " + m.File
	}
	if m.IsShared {
		return "shared manifests/" + m.File
	}
	return "manifests/" + m.File
}

// ObjectName says where an object belongs in the API.
type ObjectName struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// NameOf reads an object's name. What the object lacks is empty.
func NameOf(object json.RawMessage) ObjectName {
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"metadata"`
	}
	_ = json.Unmarshal(object, &head) // A field of the wrong type stays empty.
	return ObjectName{head.APIVersion, head.Kind, head.Metadata.Namespace, head.Metadata.Name}
}

func (n ObjectName) String() string { return n.Kind + " " + path.Join(n.Namespace, n.Name) }

// Group returns the API group, which is empty for the core.
func (n ObjectName) Group() string {
	group, _, hasGroup := strings.Cut(n.APIVersion, "/")
	if !hasGroup {
		return ""
	}
	return group
}

// Objects yields the objects of all manifests.
func (s Spec) Objects() iter.Seq2[ObjectName, json.RawMessage] {
	return func(yield func(ObjectName, json.RawMessage) bool) {
		for _, manifest := range s.Manifests {
			for _, object := range manifest.Objects {
				if !yield(NameOf(object), object) {
					return
				}
			}
		}
	}
}
