package clusterspec

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WithoutSecrets returns what a status needs of a Spec. It names the fields that it keeps, so that a new one stays secret.
func (s Spec) WithoutSecrets() Spec {
	outline := Spec{
		Version: s.Version, Cluster: s.Cluster, LoadBalancer: s.LoadBalancer, Schedulable: s.Schedulable, Network: s.Network, AddOns: s.AddOns,
		ServiceAddresses: s.ServiceAddresses, InventoryOnly: s.InventoryOnly, FleetKeys: s.FleetKeys, Inventory: s.Inventory,
		PodSecurity: s.PodSecurity, AuditLog: s.AuditLog, Trust: s.Trust, ReleaseKeys: s.ReleaseKeys, APIServer: Component{Args: map[string]string{}},
		Setups: s.Setups, Backups: s.Backups, Move: s.Move,
	}
	outline.Backups.S3 = S3{URL: s.Backups.S3.URL}
	for flag := range s.APIServer.Args {
		outline.APIServer.Args[flag] = ""
	}
	for _, registry := range s.Registries {
		outline.Registries = append(outline.Registries, Registry{Name: registry.Name})
	}
	var names Manifest
	for name := range s.Objects() {
		var object metav1.PartialObjectMetadata
		object.APIVersion, object.Kind, object.Namespace, object.Name = name.APIVersion, name.Kind, name.Namespace, name.Name
		text, _ := json.Marshal(object) // Strings cannot fail.
		names.Objects = append(names.Objects, text)
	}
	outline.Manifests = []Manifest{names}
	return outline
}
