package validate

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/cluster/manifest"
	"imgbuild/pkg/internal/input/field"
)

// Cluster is a Spec that names the objects of its manifests in place of showing them.
type Cluster struct {
	clusterspec.Spec
	Manifests []Manifest `json:"manifests,omitempty"`
}

// Manifest is one file of manifests/, or a chart.
type Manifest struct {
	File    string   `json:"file"`
	IsChart bool     `json:"isChart,omitempty"`
	Objects []Object `json:"objects"`
}

// Object stands for a Kubernetes object, any of which may hold a secret.
type Object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Namespace string `json:"namespace,omitempty"`
		Name      string `json:"name"`
	} `json:"metadata"`
	// Digest changes with the content. A Secret has none, as a short one could be found from it.
	Digest string `json:"digest,omitempty"`
}

func (r *Report) checkDirectory() error {
	r.Kind = "cluster"
	spec, notices, err := clusterdir.Check(r.File, r.options.shippedImages()...)
	r.Notices = notices
	if err != nil {
		return err
	}
	summary := Cluster{Spec: withoutPasswords(spec)}
	for _, file := range spec.Manifests {
		objects, err := summarize(file.Objects)
		if err != nil {
			return err
		}
		summary.Manifests = append(summary.Manifests, Manifest{File: file.File, IsChart: file.IsChart, Objects: objects})
	}
	summary.Spec.Manifests = nil
	r.Cluster = &summary
	return nil
}

func withoutPasswords(spec clusterspec.Spec) clusterspec.Spec {
	for i, registry := range spec.Registries {
		if registry.User != "" { // Some registries take a token as the user.
			spec.Registries[i].User, spec.Registries[i].Password = field.Mask, field.Mask
		}
	}
	if spec.Backups.S3.AccessKey != "" {
		spec.Backups.S3.AccessKey, spec.Backups.S3.SecretKey = field.Mask, field.Mask
	}
	return spec
}

func (r *Report) checkShared() (err error) {
	r.Kind = "shared"
	r.Notices, err = clusterdir.CheckShared(r.File)
	return err
}

func (r *Report) checkSettings(text []byte) error {
	r.Kind = "cluster-settings"
	spec, err := clusterdir.CheckSettings(r.File, text)
	if err == nil {
		r.Cluster = &Cluster{Spec: withoutPasswords(spec)}
	}
	return err
}

func (r *Report) checkInventory(data []byte) error {
	r.Kind = "inventory"
	file, err := inventory.Parse(r.File, data)
	r.Notices = file.Notices
	if err == nil {
		r.Inventory = file.Machines()
	}
	return err
}

func (r *Report) checkPool(text []byte) error {
	r.Kind = "pool"
	config, notices, err := clusterdir.ParsePool(r.File, text)
	r.Notices = notices
	if err == nil {
		r.Pool = config
	}
	return err
}

func (r *Report) checkManifest(text []byte) error {
	r.Kind = "manifest"
	objects, notices, err := manifest.Parse(r.File, text)
	r.Notices = notices
	if err == nil {
		r.Objects, err = summarize(objects)
	}
	return err
}

func summarize(objects []json.RawMessage) ([]Object, error) {
	summaries := make([]Object, len(objects))
	for i, raw := range objects {
		object := &summaries[i]
		if err := json.Unmarshal(raw, object); err != nil {
			return nil, err
		}
		object.Digest = ""
		if object.Kind != "Secret" {
			sum := sha256.Sum256(raw)
			object.Digest = hex.EncodeToString(sum[:8])
		}
	}
	return summaries, nil
}
