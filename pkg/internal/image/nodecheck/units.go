package nodecheck

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// neededUnit is a unit without which a node does not work.
type neededUnit struct {
	// job completes "the node needs it to".
	job string
	// static units start whether or not they are enabled.
	static bool
	// onlyRPM and onlyDebian limit it to one family of bases.
	onlyRPM, onlyDebian bool
}

var neededUnits = map[string]neededUnit{
	"containerd.service":             {job: "run pods"},
	kubeletUnit:                      {job: "run pods", static: true},
	agentUnit:                        {job: "join its cluster and start the kubelet"},
	"imgbuild-judge.service":         {job: "keep a new release"},
	"imgbuild-controller.service":    {job: "enrol machines, if it is a control plane", static: true},
	"imgbuild-keepalived.service":    {job: "hold the endpoint, if it is a control plane", static: true},
	"systemd-networkd.service":       {job: "set up its network", onlyDebian: true},
	"NetworkManager.service":         {job: "set up its network", onlyRPM: true},
	"systemd-resolved.service":       {job: "give pods their name servers"},
	"dbus.service":                   {job: "make the cgroups of pods", static: true},
	"dbus.socket":                    {job: "make the cgroups of pods", static: true},
	"systemd-udevd.service":          {job: "find its disks and interfaces", static: true},
	"systemd-sysctl.service":         {job: "route the traffic of pods", static: true},
	"systemd-modules-load.service":   {job: "load the modules for containers", static: true},
	"systemd-tmpfiles-setup.service": {job: "make its folders in /var", static: true},
}

func (c *checker) checkUnits() {
	for _, unit := range c.Units {
		if unit.Enabled {
			c.checkEnabled(unit)
		}
		needed, isNeeded := neededUnits[unit.Name]
		turnedOff := unit.Masked || unit.Disabled && !needed.static
		if isNeeded && turnedOff && !c.managesWithout(unit.Name, needed) {
			c.refuse(unit.Place, fmt.Sprintf("the node needs %s to %s", unit.Name, needed.job),
				"leave it on; to change it, give it a drop-in")
		}
	}
	for _, file := range c.unitFiles() {
		if isDropIn(file) {
			c.checkDropIn(file)
		}
	}
}

// managesWithout tells whether the config has something else do the job of a unit.
func (c *checker) managesWithout(name string, needed neededUnit) bool {
	if c.Incomplete || needed.onlyRPM && !c.image.isRPM() || needed.onlyDebian && c.image.isRPM() {
		return true
	}
	switch name {
	case agentUnit:
		return c.image.Kubeadm || c.mentions("kubelet", "") || c.mentions("kubeadm", "")
	case "imgbuild-judge.service":
		return !c.agentRuns()
	case "systemd-resolved.service":
		return c.mentions("resolvConf", "") || c.mentions("--resolv-conf", "")
	case "systemd-networkd.service":
		return slices.ContainsFunc(c.image.Packages, func(name string) bool { return listed("network-manager ifupdown ifupdown2 dhcpcd", name) })
	case "NetworkManager.service":
		return c.enables("systemd-networkd.service")
	}
	return false
}

func (c Config) enables(name string) bool {
	return slices.ContainsFunc(c.Units, func(unit Unit) bool { return unit.Enabled && unit.Name == name })
}

func (c *checker) checkEnabled(unit Unit) {
	if s, lacking := c.missing(unit.Name, unitsOf); lacking && c.image.Units == nil { // A built image's own list has the last word.
		c.refuse(unit.Place, "the image has no unit "+unit.Name, s.remedy(c.image))
	}
	var defined, startable bool
	stem := strings.TrimSuffix(unit.Name, path.Ext(unit.Name))
	for _, file := range c.unitFiles() {
		switch name := unitOf(file); {
		case name == unit.Name:
			defined = defined || !isDropIn(file)
			startable = startable || strings.Contains(file.Text, "[Install]")
		case strings.TrimSuffix(name, path.Ext(name)) == stem: // Its timer, socket or path starts it.
			startable = true
		}
	}
	// The image's own link may start a unit that the user's file replaces.
	_, isNeeded := neededUnits[unit.Name]
	startable = startable || isNeeded || c.image.hasPath(unitDir+"/multi-user.target.wants/"+unit.Name)
	if defined && !startable && !c.Incomplete && !c.mentions(unit.Name, path.Join(unitDir, unit.Name)) {
		c.refuse(unit.Place, unit.Name+" has no [Install] section, so enabling it does nothing", "add one with WantedBy=multi-user.target")
	}
}

// checkDropIn refuses a drop-in for a service that does not exist.
func (c *checker) checkDropIn(file File) {
	name := unitOf(file)
	if s, lacking := c.missing(name, unitsOf); lacking {
		// What is for an updater, or only turns a unit off, is not missed.
		if s.instead != useUpgrade && !strings.Contains(file.Text, "ConditionPathExists=") {
			c.refuse(file.Place, fmt.Sprintf("nothing reads the drop-in of %s, because the image has no %s", name, s.name),
				s.remedy(c.image))
		}
		return
	}
	// A name may stand for several units.
	isPlainService := path.Ext(name) == ".service" && !strings.Contains(name, "@") && !strings.HasSuffix(name, "-.service")
	if c.image.Units != nil && isPlainService && !c.generatesUnits() && !c.hasUnit(name) {
		c.refuse(file.Place, "nothing reads the drop-in, because the image has no unit "+name,
			"correct the name, or add the unit's package to the blueprint")
	}
}
