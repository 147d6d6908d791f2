# Copies SOURCE to TARGET with RIGHT replaced by WRONG. If the source no longer has that text, the
# copy has no bug, and the test that expects one fails.
file(READ ${SOURCE} text)
string(REPLACE "${RIGHT}" "${WRONG}" text "${text}")
file(WRITE ${TARGET} "${text}")
