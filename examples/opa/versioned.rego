package gateway

changes := [change | some change in data.changes[input.world]; change.user == input.user]

default allow := false

allow if {
	some newest in changes
	newest.version == max([change.version | some change in changes])
	newest.access == "granted"
}
