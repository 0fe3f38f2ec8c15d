package clusterstate

import "encoding/json"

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
	// Problem says which setting is not in force, and why. KubeletProblemAnnotation has that of the pool.
	Problem string `json:"problem,omitempty"`
}

// String returns the annotation's value.
func (r SettingsReport) String() string {
	text, _ := json.Marshal(r) // Strings cannot fail.
	return string(text)
}
