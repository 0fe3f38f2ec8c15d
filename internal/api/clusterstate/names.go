// Package clusterstate is what imgbuild keeps in a cluster's Kubernetes API, for the
// controller, the agent and the command line to share. Each record is versioned JSON in a
// ConfigMap, and readers skip fields that they do not know.
package clusterstate

import (
	"encoding/json"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

// Namespace holds the records. Viewers may read its ConfigMaps, so those hold no secret.
const Namespace = "imgbuild-system"

// The Secret with the encoded clusterspec.Spec.
const (
	SpecSecret = "cluster"
	SpecKey    = "cluster.json.gz"
	// SpecDigestAnnotation lets a reader tell a change from the metadata alone.
	SpecDigestAnnotation = "imgbuild/digest"
)

// The ConfigMaps in Namespace. Each has its record under RecordKey.
const (
	RecordKey = "record.json"
	// KindLabel is one of the kinds below, on those records.
	KindLabel   = "imgbuild/record"
	KindMachine = "machine"
	KindWaiting = "waiting"
	KindBackup  = "backup"

	RevocationsName = "revocations"
	AppliedName     = "applied"
)

// MachineName names the ConfigMap of a Machine. Creating it is what takes a node name.
func MachineName(node string) string { return KindMachine + "." + node }

// WaitingName names the ConfigMap of a Waiting.
func WaitingName(deviceID string) string { return KindWaiting + "." + deviceID }

// GivenName names the ConfigMap of a Given.
func GivenName(node string) string { return "given." + node }

// The ConfigMap that every node and token may read.
const (
	PublicNamespace = "kube-public"
	PublicName      = "imgbuild"
	// NodeSettingsKey holds the NodeSettings. A cluster that has it runs the controller.
	NodeSettingsKey = "node.json"
	// NetworkKey is NetworkBridge or NetworkNone.
	NetworkKey    = "network"
	NetworkBridge = "bridge"
	NetworkNone   = "none"
)

// What the controller puts on a Node for its agent. A node can edit these, so the
// controller decides nothing by them.
const (
	PoolLabel = "imgbuild/pool"
	// SettingsAnnotation changes whenever the public ConfigMap does.
	SettingsAnnotation = "imgbuild/settings"
	// AddressAnnotation is the inventory's address, as a prefix.
	AddressAnnotation = "imgbuild/address"
	// OtherAddressesAnnotation lists, with commas, the prefixes that a worker holds while the site is renumbered.
	OtherAddressesAnnotation = "imgbuild/other-addresses"
	// InventoryLabelsAnnotation lists, with commas, the label keys that the agent leaves alone.
	InventoryLabelsAnnotation = "imgbuild/inventory-labels"
)

// What a node reports on its Node: a sentence while something is wrong, and absent otherwise.
const (
	// KubeletProblemAnnotation says why the pool's kubelet config was rolled back.
	KubeletProblemAnnotation = "imgbuild/kubelet-problem"
	// DiagnosisAnnotation says why the node is not Ready.
	DiagnosisAnnotation = "imgbuild/diagnosis"
	// NetworkProblemAnnotation says why pods on other nodes are out of reach.
	NetworkProblemAnnotation = "imgbuild/network-problem"
)

// RecoveryCodeAnnotation, on a sealed Node, is its disk's recovery key in encrypted form.
const RecoveryCodeAnnotation = "imgbuild/recovery-code"

// TokenNameAnnotation, on a bootstrap token's Secret, is the only node name that it is good for.
const TokenNameAnnotation = "imgbuild/node-name"

// DeniedNodeLabel, on a denied request for a client certificate, is the node name that it asked for.
const DeniedNodeLabel = "imgbuild/denied-node"

// ControllerUnit runs imgbuild-controller. The agent starts it once the API server is up,
// after writing the node's name to ControllerNamePath.
const (
	ControllerUnit     = "imgbuild-controller.service"
	ControllerNamePath = "/run/imgbuild/controlplane-name"
)

// RowIn finds a joined machine's row, or returns the zero row. One that was renamed is found by
// its hardware, unless another machine has taken the new name.
func (m Machine) RowIn(inventory clusterspec.Inventory, taken func(name string) bool) clusterspec.Row {
	// Control planes and kubelets that came with a bare token have told no hardware.
	row, found := inventory.Named(m.Name)
	byName := m.Role == nodeconfig.ControlPlane || row.TPM == "" && (m.DeviceID == "" || m.AdmittedBy.Vouched())
	if found && row.Role == m.Role && (row.Fits(m.Hardware) || byName) {
		return row
	}
	if row, found := inventory.Match(m.Hardware, m.Name); found && row.Role == m.Role && !taken(row.Name) {
		return row
	}
	return clusterspec.Row{}
}

// SettingsReportAnnotation holds a node's SettingsReport. The agent of an earlier release sets none.
const SettingsReportAnnotation = "imgbuild/settings-report"

// SettingsReport says which of the cluster's settings a node has dealt with. Readers skip fields that they do not know.
type SettingsReport struct {
	// BootID tells a current report from one that was left before a reboot or a rollback.
	BootID string `json:"bootID"`
	// Revision is the SettingsAnnotation that the node has followed.
	Revision string `json:"revision"`
	Pool     string `json:"pool"`
	// OtherCNIConfig names the first file in /etc/cni/net.d that is an add-on's.
	OtherCNIConfig string `json:"otherCNIConfig,omitempty"`
	// FollowsKeys is false for a release that knows nothing of rotated keys.
	FollowsKeys bool `json:"followsKeys,omitempty"`
	// Trust is the digest of the clusterspec.Trust that is in force on the node.
	Trust string `json:"trust,omitempty"`
	// Problem says which setting is not in force, and why. KubeletProblemAnnotation has that of the pool.
	Problem string `json:"problem,omitempty"`
	// TakesOrders is false for a release that knows nothing of orders for settings, power, logs and backups.
	TakesOrders bool `json:"takesOrders,omitempty"`
	// Order is the ID of the SettingsOrder that the node has dealt with. Refused says that it has taken that back.
	Order   string `json:"order,omitempty"`
	Refused bool   `json:"refused,omitempty"`
	// Images is the digest of the cluster's Images, once the node has them all.
	Images string `json:"images,omitempty"`
	// Backup names the backup that the node has a copy of, and BackupProblem says why it lacks a newer one.
	Backup        string `json:"backup,omitempty"`
	BackupProblem string `json:"backupProblem,omitempty"`
}

// String returns the annotation's value.
func (r SettingsReport) String() string {
	text, _ := json.Marshal(r) // Strings cannot fail.
	return string(text)
}

// ReportIn returns the SettingsReport among a Node's annotations. It is zero if there is none.
func ReportIn(annotations map[string]string) (report SettingsReport) {
	_ = json.Unmarshal([]byte(annotations[SettingsReportAnnotation]), &report) // A node may have written anything.
	return report
}
