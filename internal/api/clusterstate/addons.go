package clusterstate

import (
	"encoding/json"
	"net/netip"
)

// Labels that an agent gives its Node, with the value "true". An agent of an earlier release takes them off.
const (
	// AddOnsLabel says that the node can enforce NetworkPolicy, hold a Service's address and follow the registries.
	AddOnsLabel = "imgbuild/add-ons"
	// VolumesLabel says that it can hold local volumes, which a node that runs from memory cannot.
	VolumesLabel = "imgbuild/volumes"
)

// The default StorageClass, and the folder on a node that has a folder for each of its volumes.
const (
	StorageClass = "imgbuild-local"
	Provisioner  = "imgbuild/local"
	VolumesDir   = "/var/lib/volumes"
)

// VolumeAnnotationPrefix and a volume's name make an annotation on a Node. The controller sets it to an order, the
// agent replaces that by its answer, and the controller removes it.
const VolumeAnnotationPrefix = "volume.imgbuild/"

// The orders. An answer is the order and VolumeDone, or the order, VolumeFailed and a sentence.
const (
	VolumeCreate = "create"
	VolumeDelete = "delete"
	VolumeDone   = " done"
	VolumeFailed = " failed: "
)

// What is on a Node for LoadBalancer Services.
const (
	// StandbyAnnotation holds the controller's Standby.
	StandbyAnnotation = "imgbuild/standby-addresses"
	// HeldAnnotation lists, with commas, those that the node holds.
	HeldAnnotation = "imgbuild/held-addresses"
	// LoadBalancerCondition is on each Service that imgbuild serves. Its message lists the addresses, or says why
	// there are none.
	LoadBalancerCondition = "imgbuild/LoadBalancer"
)

// Standby has the addresses that a node takes when no machine answers for them. A lower rank takes one sooner.
type Standby map[netip.Addr]int

// String returns the annotation's value, which is empty for no addresses.
func (s Standby) String() string {
	if len(s) == 0 {
		return ""
	}
	text, _ := json.Marshal(s) // Addresses and numbers cannot fail.
	return string(text)
}

// The Secret in Namespace that every node may read. It has the Spec's registries as JSON.
const (
	RegistriesSecret = "registries"
	RegistriesKey    = "registries.json"
)

// MetricsCertificateDir is where the controller keeps the serving certificate of its own machine's metrics-server.
const MetricsCertificateDir = "/var/lib/imgbuild/metrics-server"
