package clusterspec

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KeepFrom adds to a directory's Spec what only the running cluster's may have.
func (s *Spec) KeepFrom(running Spec) {
	s.FleetKeys, s.ReleaseKeys = UniteKeys(running.FleetKeys, s.FleetKeys), s.ReleaseKeys.Merge(running.ReleaseKeys)
	s.Trust, s.Images = running.Trust, running.Images
}

// Departure is an object that the cluster has from the directory, and the directory no longer has.
type Departure struct {
	ObjectName
	// Guarded objects take data or other objects with them, so they are deleted only by name.
	Guarded bool
}

// Departures returns the objects of s that next lacks.
func (s Spec) Departures(next Spec) (departures []Departure) {
	present := placesIn(next)
	for name, text := range s.Objects() {
		// An earlier release stored hooks that are never applied.
		if present[placeOf(name)] || IsSkippedHook(text) {
			continue
		}
		var object metav1.PartialObjectMetadata
		_ = json.Unmarshal(text, &object) // The directory has checked each object.
		isGuarded := slices.Contains(guardedKinds, name.Kind) || object.Annotations["helm.sh/resource-policy"] == "keep" || deletesClaims(name, text)
		departures = append(departures, Departure{name, isGuarded})
	}
	return departures
}

// RemovalsBeside returns the Removals of s, without the objects that next has again.
func (s Spec) RemovalsBeside(next Spec) []ObjectName {
	present := placesIn(next)
	return slices.DeleteFunc(slices.Clone(s.Removals), func(name ObjectName) bool { return present[placeOf(name)] })
}

var guardedKinds = []string{"Namespace", "PersistentVolumeClaim", "PersistentVolume", "CustomResourceDefinition", "Node"}

// placeOf is the same for an object that has only gained or lost the namespace default, or changed its version.
func placeOf(name ObjectName) ObjectName {
	return ObjectName{APIVersion: name.Group(), Kind: name.Kind, Namespace: cmp.Or(name.Namespace, metav1.NamespaceDefault), Name: name.Name}
}

func placesIn(spec Spec) map[ObjectName]bool {
	places := map[ObjectName]bool{}
	for name := range spec.Objects() {
		places[placeOf(name)] = true
	}
	return places
}

// deletesClaims holds for a StatefulSet that takes its claims with it.
func deletesClaims(name ObjectName, text json.RawMessage) bool {
	var set struct {
		Spec struct{ PersistentVolumeClaimRetentionPolicy struct{ WhenDeleted string } }
	}
	return name.Kind == "StatefulSet" && json.Unmarshal(text, &set) == nil && set.Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted == "Delete"
}

// UniteKeys keeps the order of the first, so that nothing changes if it has them all.
func UniteKeys(first, second []ed25519.PublicKey) []ed25519.PublicKey {
	united := slices.Clone(first)
	for _, key := range second {
		if !slices.ContainsFunc(united, func(known ed25519.PublicKey) bool { return known.Equal(key) }) {
			united = append(united, key)
		}
	}
	return united
}
